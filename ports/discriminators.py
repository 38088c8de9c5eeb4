"""StyleGAN2's residual discriminator in rosinality's, NVIDIA's PyTorch and TensorFlow layouts."""

from functools import partial

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.networks.discriminator import Discriminator, DiscriminatorConfig, init_discriminator
from ports.tensors import (
    Options,
    RuleTable,
    Tensors,
    check_blur_filters,
    collect_tensors,
    convert_tensors,
    get_option_values,
    map_conv_kernel,
    map_dense,
    map_tensor,
    require_option,
)


def from_rosinality(tensors: Tensors, options: Options) -> Discriminator:
    stem = tensors["convs.0.0.weight"]
    blocks = collect_tensors(tensors, lambda index: f"convs.{index + 1}.conv2.1.weight")
    widths = (*map(len, blocks[::-1]), len(stem))
    config = DiscriminatorConfig(widths, official=True, channels=stem.shape[1])
    check_blur_filters(tensors, ".kernel")
    table = make_rosinality_table(config)
    return _build_discriminator(tensors, table, config, ignore_pattern=r".*\.kernel")


def make_rosinality_table(config: DiscriminatorConfig) -> RuleTable:
    def map_conv(target: str, source: str, index: int = 0) -> RuleTable:
        """Map a `Sequential`: a blur if it downsamples, the convolution, then the activation."""
        weight, bias = f"{source}.{index}.weight", f"{source}.{index + 1}.bias"
        return {f"{target}.kernel": map_conv_kernel(weight), f"{target}.bias": map_tensor(bias)}

    top_level = len(config.widths) - 1
    table = map_conv(f"rgb{top_level}", "convs.0") | map_conv("conv", "final_conv")
    for level in range(1, top_level + 1):
        target, source = f"block{level}", f"convs.{top_level + 1 - level}"
        table |= map_conv(f"{target}.conv0", f"{source}.conv1")
        table |= map_conv(f"{target}.conv1", f"{source}.conv2", 1)
        table[f"{target}.skip.kernel"] = map_conv_kernel(f"{source}.skip.1.weight")
    return table | _map_head("final_linear.0", "final_linear.1")


def from_nvidia(tensors: Tensors, options: Options) -> Discriminator:
    if "mapping.embed.weight" in tensors:
        raise InputError("is class-conditional, which is not supported.")
    require_option("architecture", get_option_values(options, "architecture"), "resnet")
    require_option("activation", get_option_values(options, "activation"), "lrelu", "linear")
    check_blur_filters(tensors, "resample_filter")
    blocks = collect_tensors(tensors, lambda index: f"b{8 << index}.conv1.weight")
    top_level = len(blocks)
    stem = tensors[f"b{4 << top_level}.fromrgb.weight"]
    config = DiscriminatorConfig(
        widths=(*map(len, blocks), len(stem)),
        official=True,
        group=options.get("b4.mbstd.group_size") or 4,
        channels=stem.shape[1],
        clamp=options.get("b4.conv.conv_clamp", 256),
    )

    def map_conv(target: str, source: str) -> RuleTable:
        return {
            f"{target}.kernel": map_conv_kernel(f"{source}.weight"),
            f"{target}.bias": map_tensor(f"{source}.bias"),
        }

    table = map_conv(f"rgb{top_level}", f"b{4 << top_level}.fromrgb") | map_conv("conv", "b4.conv")
    for level in range(1, top_level + 1):
        target, source = f"block{level}", f"b{4 << level}"
        table |= map_conv(f"{target}.conv0", f"{source}.conv0")
        table |= map_conv(f"{target}.conv1", f"{source}.conv1")
        table[f"{target}.skip.kernel"] = map_conv_kernel(f"{source}.skip.weight")
    table |= _map_head("b4.fc", "b4.out")
    return _build_discriminator(tensors, table, config, ignore_pattern=r".*resample_filter")


def from_tensorflow(tensors: Tensors, options: Options) -> Discriminator:
    for name, value in {"architecture": "resnet", "nonlinearity": "lrelu", "label_size": 0}.items():
        require_option(name, get_option_values(options, name), value)
    blocks = collect_tensors(tensors, lambda index: f"{8 << index}x{8 << index}/Conv1_down/weight")
    top_level = len(blocks)
    scopes = [f"{4 << level}x{4 << level}" for level in range(top_level + 1)]
    stem = tensors[f"{scopes[top_level]}/FromRGB/weight"]
    config = DiscriminatorConfig(
        widths=tuple(weight.shape[3] for weight in (*blocks, stem)),
        official=True,
        group=options.get("mbstd_group_size") or 4,
        channels=stem.shape[2],
        clamp=options.get("conv_clamp"),
    )
    layers = {f"rgb{top_level}": f"{scopes[-1]}/FromRGB", "conv": "4x4/Conv", "out": "Output"}
    table = {"dense.kernel": map_tensor("4x4/Dense0/weight", partial(_reorder_rows, -1, 16))}
    table["dense.bias"] = map_tensor("4x4/Dense0/bias")
    for level, source in enumerate(scopes[1:], 1):
        layers[f"block{level}.conv0"] = f"{source}/Conv0"
        layers[f"block{level}.conv1"] = f"{source}/Conv1_down"
        table[f"block{level}.skip.kernel"] = map_tensor(f"{source}/Skip/weight")
    for target, source in layers.items():
        table |= {
            f"{target}.kernel": map_tensor(f"{source}/weight"),
            f"{target}.bias": map_tensor(f"{source}/bias"),
        }
    return _build_discriminator(tensors, table, config, ignore_pattern="lod")


def _map_head(hidden_layer: str, output_layer: str) -> RuleTable:
    """Map the last two layers. PyTorch flattens the 4x4 features as CHW, and flamejax as HWC."""
    weight = map_tensor(
        f"{hidden_layer}.weight",
        lambda x: _reorder_rows(-1, 16, x.T),
        lambda x: _reorder_rows(16, -1, x).T,
    )
    table = map_dense("dense", hidden_layer) | map_dense("out", output_layer)
    return table | {"dense.kernel": weight}


def _reorder_rows(outer: int, inner: int, matrix: np.ndarray) -> np.ndarray:
    """Reorder the rows of `matrix` from (outer, inner) to (inner, outer)."""
    return matrix.reshape(outer, inner, matrix.shape[1]).swapaxes(0, 1).reshape(matrix.shape)


def _build_discriminator(
    tensors: Tensors, table: RuleTable, config: DiscriminatorConfig, ignore_pattern: str
) -> Discriminator:
    abstract_tree = jax.eval_shape(lambda: init_discriminator(jax.random.key(0), config))
    params = convert_tensors(tensors, table, abstract_tree.params, ignore_pattern)
    return Discriminator(config, params)
