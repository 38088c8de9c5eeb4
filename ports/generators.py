"""StyleGAN2's generator in rosinality's, BasicSR's, GenForce's and NVIDIA's two layouts."""

import logging
import re
from collections.abc import Callable

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.networks.generator import (
    Generator,
    GeneratorConfig,
    estimate_mean_latent,
    init_generator,
    sample_noise,
)
from ports.tensors import (
    Options,
    RuleTable,
    Tensors,
    check_blur_filters,
    collect_tensors,
    convert_tensors,
    get_option_values,
    map_constant,
    map_conv_kernel,
    map_dense,
    map_tensor,
    require_option,
    to_hwio,
    to_oihw,
)

_SYNTHESIS = "params.synthesis"
_TO_RGB_NAMES = ["to_rgb1", *(f"to_rgbs.{level}" for level in range(16))]
_DEFAULT_CLAMP = 256  # Set by the training scripts of both of NVIDIA's PyTorch repositories.
# Substitutions, applied in order, from rosinality's tensor names to BasicSR's.
_BASICSR_RENAMES = {
    r"^style\.": "style_mlp.",
    r"^input\.input": "constant_input.weight",
    r"^conv": "style_conv",
    r"\.conv\.": ".modulated_conv.",
    r"\.noise\.weight": ".weight",
    r"\.noise_": ".noise",
}
_log = logging.getLogger(__name__)


def from_rosinality(
    tensors: Tensors, options: Options, rename: Callable[[str], str] = str
) -> Generator:
    """Convert the layout of rosinality/stylegan2-pytorch, which Chai, pSp and e4e also use.

    `rename` maps each of rosinality's names to the name in `tensors` and `options`.
    """
    mapping = collect_tensors(tensors, lambda i: rename(f"style.{i + 1}.weight"))
    rgb_weights = collect_tensors(tensors, lambda i: rename(f"{_TO_RGB_NAMES[i]}.conv.weight"))
    config = GeneratorConfig(
        widths=tuple(rgb.shape[2] for rgb in rgb_weights),
        mapping_widths=tuple(map(len, mapping)),
        z_dim=mapping[0].shape[1],
        channels=rgb_weights[0].shape[1],
    )
    table = make_rosinality_table(config, options.get(rename("style.1.lr_mul"), 0.01))
    table = {leaf: x._replace(names=tuple(map(rename, x.names))) for leaf, x in table.items()}
    if rename("noises.noise_0") not in tensors:
        table = {name: rule for name, rule in table.items() if not name.startswith("noise.")}
    if "latent_avg" not in tensors:
        del table["w_mean"]
    check_blur_filters(tensors, ".kernel")
    return _build_generator(tensors, table, config, ignore_pattern=r".*\.(blur|upsample)\.kernel")


def from_basicsr(tensors: Tensors, options: Options) -> Generator:
    """Convert the layout of XPixelGroup/BasicSR, which is rosinality's under other names."""

    def rename_tensor(name: str) -> str:
        for pattern, replacement in _BASICSR_RENAMES.items():
            name = re.sub(pattern, replacement, name)
        return name

    return from_rosinality(tensors, options, rename_tensor)


def make_rosinality_table(
    config: GeneratorConfig, mapping_lr_multiplier: float = 0.01
) -> RuleTable:
    """Return the rules that `from_rosinality` applies and `export_model` inverts."""
    table = {
        f"{_SYNTHESIS}.const": map_tensor(
            "input.input", lambda x: x[0].transpose(1, 2, 0), lambda x: x.transpose(2, 0, 1)[None]
        ),
        "w_mean": map_tensor("latent_avg", lambda x: np.atleast_2d(x.squeeze())[0]),
    }
    for index in range(len(config.mapping_widths)):
        gain = mapping_lr_multiplier / 0.01
        table |= map_dense(f"params.mapping.dense{index}", f"style.{index + 1}", gain)
    for layer in range(len(config.noise_sizes)):
        target, source = f"{_SYNTHESIS}.conv{layer}", f"convs.{layer - 1}" if layer else "conv1"
        table |= map_dense(f"{target}.style", f"{source}.conv.modulation")
        weight = f"{source}.conv.weight"
        table[f"{target}.kernel"] = map_tensor(
            weight, lambda x: to_hwio(x[0]), lambda x: to_oihw(x)[None]
        )
        table[f"{target}.bias"] = map_tensor(f"{source}.activate.bias")
        table[f"{target}.noise_strength"] = map_tensor(
            f"{source}.noise.weight", np.squeeze, np.atleast_1d
        )
        table[f"noise.{layer}"] = map_tensor(
            f"noises.noise_{layer}", np.squeeze, lambda x: x[None, None]
        )
    for level, source in enumerate(_TO_RGB_NAMES[: len(config.widths)]):
        target = f"{_SYNTHESIS}.rgb{level}"
        table |= map_dense(f"{target}.style", f"{source}.conv.modulation")
        table[f"{target}.kernel"] = map_tensor(
            f"{source}.conv.weight",
            lambda x: x[0, ..., 0, 0].T,
            lambda x: x.T[None, ..., None, None],
        )
        table[f"{target}.bias"] = map_tensor(
            f"{source}.bias", np.ravel, lambda x: x.reshape(1, -1, 1, 1)
        )
    return table


def from_nvidia(tensors: Tensors, options: Options) -> Generator:
    """Convert the layout of stylegan2-ada-pytorch, and of StyleGAN2 in the stylegan3 repository."""
    require_option("architecture", get_option_values(options, "architecture"), "skip")
    require_option("activation", get_option_values(options, "activation"), "lrelu", "linear")
    if not (clamps := get_option_values(options, "conv_clamp")):
        clamps = [_DEFAULT_CLAMP]
        _log.warning(
            "A state_dict does not record its clamp, so NVIDIA's default %d is used.",
            _DEFAULT_CLAMP,
        )
    clamp = clamps[0]
    require_option("conv_clamp", clamps, clamp)
    check_blur_filters(tensors, "resample_filter")
    mapping = collect_tensors(tensors, lambda i: f"mapping.fc{i}.weight")
    rgb_weights = collect_tensors(tensors, lambda level: f"synthesis.b{4 << level}.torgb.weight")
    label_dim, classes = tensors.get("mapping.embed.weight", np.empty((0, 0))).shape
    config = GeneratorConfig(
        widths=tuple(rgb.shape[1] for rgb in rgb_weights),
        mapping_widths=tuple(map(len, mapping)),
        z_dim=mapping[0].shape[1] - label_dim,
        classes=classes,
        label_dim=label_dim,
        channels=len(rgb_weights[0]),
        clamp=None if clamp is None else float(clamp),
    )
    table = {
        f"{_SYNTHESIS}.const": map_tensor("synthesis.b4.const", lambda x: x.transpose(1, 2, 0))
    }
    if "mapping.w_avg" in tensors:
        table["w_mean"] = map_tensor("mapping.w_avg")
    if classes:
        table |= map_dense("params.mapping.embed", "mapping.embed")
    for index in range(len(mapping)):
        gain = options.get(f"mapping.fc{index}.bias_gain", 0.01) / 0.01  # flamejax uses 0.01.
        table |= map_dense(f"params.mapping.dense{index}", f"mapping.fc{index}", gain)
    for layer, size in enumerate(config.noise_sizes):
        target, source = f"{_SYNTHESIS}.conv{layer}", f"synthesis.b{size}.conv{1 - layer % 2}"
        table |= map_dense(f"{target}.style", f"{source}.affine")
        table[f"{target}.kernel"] = map_conv_kernel(f"{source}.weight")
        table[f"{target}.bias"] = map_tensor(f"{source}.bias")
        table[f"{target}.noise_strength"] = map_tensor(f"{source}.noise_strength")
        table[f"noise.{layer}"] = map_tensor(f"{source}.noise_const")
    for level in range(len(rgb_weights)):
        target, source = f"{_SYNTHESIS}.rgb{level}", f"synthesis.b{4 << level}.torgb"
        table |= map_dense(f"{target}.style", f"{source}.affine")
        table[f"{target}.kernel"] = map_tensor(f"{source}.weight", lambda x: x[:, :, 0, 0].T)
        table[f"{target}.bias"] = map_tensor(f"{source}.bias")
    return _build_generator(
        tensors, table, config, ignore_pattern=r".*\.resample_filter|latent_avg"
    )


def from_tensorflow(tensors: Tensors, options: Options) -> Generator:
    """Convert a `Network` of the original release, whose kernels are already HWIO."""
    tensors = {name.replace(".", "/"): tensor for name, tensor in tensors.items()}
    expected = {"architecture": "skip", "nonlinearity": "lrelu", "mapping_nonlinearity": "lrelu"}
    for name, value in (expected | {"normalize_latents": True, "label_size": 0}).items():
        require_option(name, get_option_values(options, name), value)
    resample_kernels = map(list, get_option_values(options, "resample_kernel"))
    require_option("resample_kernel", resample_kernels, [1, 3, 3, 1])
    mapping = collect_tensors(tensors, lambda i: f"mapping/Dense{i}/weight")
    rgb_weights = collect_tensors(
        tensors, lambda level: f"synthesis/{4 << level}x{4 << level}/ToRGB/weight"
    )
    config = GeneratorConfig(
        widths=tuple(rgb.shape[2] for rgb in rgb_weights),
        mapping_widths=tuple(weight.shape[1] for weight in mapping),
        z_dim=len(mapping[0]),
        channels=rgb_weights[0].shape[3],
        clamp=options.get("conv_clamp"),
    )

    def map_modulated_conv(target: str, source: str) -> RuleTable:
        return {
            f"{target}.style.kernel": map_tensor(f"{source}/mod_weight"),
            f"{target}.style.bias": map_tensor(f"{source}/mod_bias", lambda bias: bias + 1),
            f"{target}.bias": map_tensor(f"{source}/bias"),
        }

    gain = options.get("mapping_lrmul", 0.01) / 0.01
    table = {
        f"{_SYNTHESIS}.const": map_tensor(
            "synthesis/4x4/Const/const", lambda x: x[0].transpose(1, 2, 0)
        ),
        "w_mean": map_tensor("dlatent_avg"),
    }
    for index in range(len(mapping)):
        target, source = f"params.mapping.dense{index}", f"mapping/Dense{index}"
        table[f"{target}.kernel"] = map_tensor(f"{source}/weight", lambda x: x * gain)
        table[f"{target}.bias"] = map_tensor(f"{source}/bias", lambda x: x * gain)
    for layer, size in enumerate(config.noise_sizes):
        scope = "Conv0_up" if layer % 2 else "Conv1" if layer else "Conv"
        target, source = f"{_SYNTHESIS}.conv{layer}", f"synthesis/{size}x{size}/{scope}"
        table |= map_modulated_conv(target, source)
        table[f"{target}.kernel"] = map_tensor(
            f"{source}/weight", _flip_kernel if layer % 2 else lambda x: x
        )
        table[f"{target}.noise_strength"] = map_tensor(f"{source}/noise_strength")
        table[f"noise.{layer}"] = map_tensor(f"synthesis/noise{layer}", np.squeeze)
    for level in range(len(rgb_weights)):
        target, source = f"{_SYNTHESIS}.rgb{level}", f"synthesis/{4 << level}x{4 << level}/ToRGB"
        table |= map_modulated_conv(target, source)
        table[f"{target}.kernel"] = map_tensor(f"{source}/weight", lambda x: x[0, 0])
    return _build_generator(tensors, table, config, ignore_pattern="lod")


def from_genforce(tensors: Tensors, options: Options) -> Generator:
    """Convert the layout of genforce/genforce: TensorFlow's weights, in PyTorch's axis order."""
    if "mapping.label_weight" in tensors:
        raise InputError("is class-conditional, which is not supported in GenForce's layout.")
    require_option("final_tanh", get_option_values(options, "final_tanh"), False)
    check_blur_filters(tensors, ".kernel")
    mapping = collect_tensors(tensors, lambda i: f"mapping.dense{i}.weight")
    rgb_weights = collect_tensors(tensors, lambda level: f"synthesis.output{level}.weight")
    config = GeneratorConfig(
        widths=tuple(rgb.shape[1] for rgb in rgb_weights),
        mapping_widths=tuple(map(len, mapping)),
        z_dim=mapping[0].shape[1],
        channels=len(rgb_weights[0]),
    )

    def map_modulated_conv(target: str, source: str, convert_kernel: Callable) -> RuleTable:
        return {
            f"{target}.style.kernel": map_tensor(f"{source}.style.weight", np.transpose),
            f"{target}.style.bias": map_tensor(f"{source}.style.bias", lambda bias: bias + 1),
            f"{target}.kernel": map_tensor(f"{source}.weight", convert_kernel),
            f"{target}.bias": map_tensor(f"{source}.bias"),
        }

    table = {
        f"{_SYNTHESIS}.const": map_tensor(
            "synthesis.early_layer.const", lambda x: x[0].transpose(1, 2, 0)
        ),
        "w_mean": map_tensor("truncation.w_avg"),
    }
    for index in range(len(mapping)):
        gain = options.get("mapping_lr_mul", 0.01) / 0.01
        table |= map_dense(f"params.mapping.dense{index}", f"mapping.dense{index}", gain)
    for layer in range(len(config.noise_sizes)):
        target, source = f"{_SYNTHESIS}.conv{layer}", f"synthesis.layer{layer}"
        convert_kernel = (lambda x: _flip_kernel(to_hwio(x))) if layer % 2 else to_hwio
        table |= map_modulated_conv(target, source, convert_kernel)
        table[f"{target}.noise_strength"] = map_tensor(f"{source}.noise_strength", np.squeeze)
        table[f"noise.{layer}"] = map_tensor(f"{source}.noise", np.squeeze)
    for level in range(len(rgb_weights)):
        target, source = f"{_SYNTHESIS}.rgb{level}", f"synthesis.output{level}"
        table |= map_modulated_conv(target, source, lambda x: x[:, :, 0, 0].T)
    return _build_generator(tensors, table, config, ignore_pattern=r".*\.kernel|latent_avg")


def _flip_kernel(weight: np.ndarray) -> np.ndarray:
    return weight[::-1, ::-1]


def _build_generator(
    tensors: Tensors, table: RuleTable, config: GeneratorConfig, ignore_pattern: str
) -> Generator:
    """Apply `table`, sampling missing noise and a missing mean latent code with a fixed seed."""
    *_, height, width = tensors[table[f"{_SYNTHESIS}.const"].names[0]].shape
    if height != width:
        shape = f"{width * config.size // 4}x{height * config.size // 4}"
        raise InputError(f"generates {shape} images, but only square images are supported.")
    key = jax.random.key(0)
    defaults = {"w_mean": map_constant(np.zeros(config.code_shape[1]))}
    if "noise.0" not in table:
        noise = sample_noise(key, config)
        defaults |= {f"noise.{layer}": map_constant(x) for layer, x in enumerate(noise)}
    abstract_tree = jax.eval_shape(lambda: init_generator(key, config))
    generator = convert_tensors(tensors, defaults | table, abstract_tree, ignore_pattern)
    if "w_mean" in table:
        return generator
    return generator.replace(w_mean=estimate_mean_latent(generator, key))
