"""Convert Chai's masked ResNet, and the encoders of pSp, e4e and ReStyle."""

import reprlib

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.networks.encoder import Encoder, EncoderConfig, init_encoder
from flamejax.networks.generator import Generator
from flamejax.networks.pyramid import PyramidConfig
from flamejax.networks.resnet import ResNetConfig
from ports.tensors import (
    Options,
    Rule,
    RuleTable,
    Tensors,
    collect_tensors,
    convert_tensors,
    map_constant,
    map_conv_kernel,
    map_dense,
    map_tensor,
)

# Whether each `opts.encoder_type` predicts later layers as offsets from the first, as e4e does.
_PREDICTS_OFFSETS = {
    "GradualStyleEncoder": False,
    "Encoder4Editing": True,
    "BackboneEncoder": False,
    "ProgressiveBackboneEncoder": True,
    "ResNetGradualStyleEncoder": False,
    "ResNetBackboneEncoder": False,
    "ResNetProgressiveBackboneEncoder": True,
}
_RESTYLE_ITERATIONS = 5  # The default of ReStyle's scripts.


def from_composition(tensors: Tensors, code_shape: tuple[int, int]) -> Encoder:
    """Convert an RGBM encoder of chail/latent-composition."""
    head = tensors["layer5.conv5.weight"]
    if len(head) != np.prod(code_shape):
        raise _make_shape_error(f"{len(head)} values", code_shape)
    if (channels := tensors["conv1.weight"].shape[1]) != 4:
        raise InputError(f"contains a {channels}-channel encoder. Use Chai's RGBM encoder.")
    stages = [collect_tensors(tensors, f"layer{n}.{{}}.conv1.weight".format) for n in (1, 2, 3, 4)]
    config = ResNetConfig(code_shape, tuple(len(s[0]) for s in stages), tuple(map(len, stages)))
    table = _map_conv("stem", "conv1") | _map_norm("stem_norm", "bn1")
    table["head.kernel"] = map_tensor("layer5.conv5.weight", lambda x: x[:, :, 0, 0].T)
    table["head.bias"] = map_tensor("layer5.conv5.bias")
    for stage, depth in enumerate(config.depths):
        for index in range(depth):
            source, has_projection = f"layer{stage + 1}.{index}", stage > 0 and index == 0
            table |= _map_basic_block(f"block{stage}_{index}", source, has_projection)
    return _build_encoder(tensors, table, config)


def from_pyramid(
    tensors: Tensors, options: Options, latent_avg: np.ndarray | None, generator: Generator
) -> Encoder:
    """Convert the `encoder.*` tensors of a pSp, e4e or ReStyle checkpoint, given its `opts`."""
    config = _infer_pyramid_config(tensors, options)
    if config.code_shape != generator.config.code_shape:
        raise _make_shape_error(f"the shape {config.code_shape}", generator.config.code_shape)
    origin = generator.w_mean if latent_avg is None else latent_avg.squeeze()
    if not config.iterations and options["start_from_latent_avg"] is None:
        raise InputError("does not record the encoder option start_from_latent_avg.")
    starts_from_mean = config.iterations or options["start_from_latent_avg"]
    origin_latent = np.broadcast_to(origin if starts_from_mean else 0, config.code_shape)
    table = {"origin": map_constant(origin_latent)}
    (conv, norm, activation), map_block = _BACKBONES[config.backbone]
    table |= _map_conv("stem", conv) | _map_norm("stem_norm", norm)
    table["stem_act.slope"] = map_tensor(f"{activation}.weight")
    blocks = [(stage, index) for stage, depth in enumerate(config.depths) for index in range(depth)]
    for unit, (stage, index) in enumerate(blocks):
        table |= map_block(f"block{stage}_{index}", f"body.{unit}", stage > 0 and index == 0)
    if config.laterals:
        for n in (1, 2):
            table |= _map_conv(f"lateral{n}", f"latlayer{n}", bias=True)
    for layer in range(config.code_shape[0]):
        table |= map_dense(f"head{layer}.dense", f"styles.{layer}.linear")
        for index in range(4 + config.laterals * ((layer >= 3) + (layer >= 7))):
            table |= _map_conv(
                f"head{layer}.conv{index}", f"styles.{layer}.convs.{2 * index}", bias=True
            )
    return _build_encoder(tensors, table, config)


def _infer_pyramid_config(tensors: Tensors, options: Options) -> PyramidConfig:
    if (encoder_type := options.get("encoder_type")) is None:
        raise InputError(
            "contains an encoder without its opts, which distinguish pSp from e4e. "
            'Use the full checkpoint, or convert only the generator with `key="decoder"`.'
        )
    if not isinstance(encoder_type, str) or encoder_type not in _PREDICTS_OFFSETS:
        raise InputError(
            f"contains an encoder of the type {reprlib.repr(encoder_type)}. Supported types: "
            f'{", ".join(_PREDICTS_OFFSETS)}. `key="decoder"` converts only the generator.'
        )
    is_resnet = encoder_type.startswith("ResNet")
    channels = tensors["conv1.weight" if is_resnet else "input_layer.0.weight"].shape[1]
    if channels not in (3, 6):
        raise InputError(
            f"contains an encoder of {channels}-channel images, such as sketches or label maps, "
            'instead of photos. `key="decoder"` converts only the generator.'
        )
    heads = collect_tensors(tensors, lambda layer: f"styles.{layer}.linear.weight")
    first_conv = "conv1" if is_resnet else "res_layer.1"
    unit_weights = collect_tensors(tensors, lambda unit: f"body.{unit}.{first_conv}.weight")
    unit_widths = [len(x) for x in unit_weights]
    widths = tuple(dict.fromkeys(unit_widths))
    iterations = int(options.get("n_iters_per_batch") or _RESTYLE_ITERATIONS)
    return PyramidConfig(
        (len(heads), len(heads[0])),
        widths,
        depths=tuple(map(unit_widths.count, widths)),
        offsets=_PREDICTS_OFFSETS[encoder_type],
        height=192 if "cars" in (options.get("dataset_type") or "") else 256,
        backbone="resnet" if is_resnet else "ir_se",
        laterals="Backbone" not in encoder_type,
        iterations=iterations if channels == 6 else 0,
    )


def _map_basic_block(target: str, source: str, has_projection: bool) -> RuleTable:
    table = _map_skip(target, f"{source}.downsample") if has_projection else {}
    for n in (1, 2):
        table |= _map_conv(f"{target}.conv{n}", f"{source}.conv{n}")
        table |= _map_norm(f"{target}.norm{n}", f"{source}.bn{n}")
    return table


def _map_ir_se_block(target: str, source: str, has_projection: bool) -> RuleTable:
    table = _map_skip(target, f"{source}.shortcut_layer") if has_projection else {}
    source = f"{source}.res_layer"
    table |= _map_norm(f"{target}.norm1", f"{source}.0")
    table |= _map_conv(f"{target}.conv1", f"{source}.1")
    table[f"{target}.act.slope"] = map_tensor(f"{source}.2.weight")
    table |= _map_conv(f"{target}.conv2", f"{source}.3")
    table |= _map_norm(f"{target}.norm2", f"{source}.4")
    table |= _map_conv(f"{target}.squeeze", f"{source}.5.fc1")
    return table | _map_conv(f"{target}.excite", f"{source}.5.fc2")


# The names of the stem's three layers, and the function that maps a block.
_BACKBONES = {
    "resnet": (("conv1", "bn1", "relu"), _map_basic_block),
    "ir_se": (("input_layer.0", "input_layer.1", "input_layer.2"), _map_ir_se_block),
}


def _make_shape_error(output: str, code_shape: tuple[int, int]) -> InputError:
    return InputError(
        f"contains an encoder that outputs {output}, but the generator's latent codes are "
        f"{code_shape}. Use the generator that it was trained for."
    )


def _map_conv(target: str, source: str, bias: bool = False) -> RuleTable:
    table = {f"{target}.kernel": map_conv_kernel(f"{source}.weight")}
    return table | ({f"{target}.bias": map_tensor(f"{source}.bias")} if bias else {})


def _map_norm(target: str, source: str) -> RuleTable:
    """Fold batch normalization's running statistics into a scale and a bias."""

    def compute_scale(weight: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return weight / np.sqrt(variance.astype(np.float32) + 1e-5)

    names = tuple(f"{source}.{x}" for x in ("bias", "running_mean", "weight", "running_var"))
    return {
        f"{target}.scale": Rule(names[2:], compute_scale),
        f"{target}.bias": Rule(names, lambda bias, mean, *rest: bias - mean * compute_scale(*rest)),
    }


def _map_skip(target: str, source: str) -> RuleTable:
    table = _map_conv(f"{target}.skip", f"{source}.0")
    return table | _map_norm(f"{target}.skip_norm", f"{source}.1")


def _build_encoder(tensors: Tensors, table: RuleTable, config: EncoderConfig) -> Encoder:
    abstract_tree = jax.eval_shape(lambda: init_encoder(jax.random.key(0), config))
    ignore_pattern = r".*\.num_batches_tracked|latent_avg"
    return Encoder(config, convert_tensors(tensors, table, abstract_tree.params, ignore_pattern))
