"""Synthesis of large images in horizontal strips, whose feature maps fit in the cache."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from flamejax.networks.cpu.convolution import (
    Kernel,
    conv_up_valid,
    conv_valid,
    is_faster_in_dtype,
    prepare_kernel,
)
from flamejax.networks.resample import upsample
from flamejax.networks.synthesis import StyleSpaceCode, Synthesis

MIN_TILED_RESOLUTION = 256  # From here, feature maps of the official widths exceed a 32 MB cache.
_STRIP_ROWS = 6  # Rows of the last untiled feature map. 4 is as fast, and 12 is 10% slower.


def synthesize_tiled(
    network: Synthesis, s: StyleSpaceCode, noise: Sequence[jax.Array], dtype: jax.typing.DTypeLike
) -> jax.Array:
    """Render the images one at a time, so that memory use does not grow with the batch size."""
    level_count = MIN_TILED_RESOLUTION.bit_length() - 3
    untiled = network.replace(convs=network.convs[: 2 * level_count - 1])
    tiled_convs = [
        layer.replace(kernel=prepare_kernel(layer.kernel.taps, layer.up, MIN_TILED_RESOLUTION))
        for layer in network.convs[2 * level_count - 1 :]
    ]
    network = network.replace(convs=untiled.convs + tiled_convs)

    def render_image(index: jax.Array) -> jax.Array:
        image_s, image_noise = jax.tree.map(
            lambda x: x if len(x) == 1 else x[index, None], (s, noise)
        )
        image, features = untiled(image_s, image_noise, {}, dtype)
        for rgb in _scan_strips(network, len(untiled.convs), features[-1], image_s, image_noise):
            image = upsample(image) + rgb
        return image[0]

    return lax.map(render_image, jnp.arange(len(s["conv0"])))


def _scan_strips(
    network: Synthesis,
    first_layer: int,
    x: jax.Array,
    s: StyleSpaceCode,
    noise: Sequence[jax.Array],
) -> list[jax.Array]:
    """Run the convolutions from `first_layer` on, strip by strip, and return their RGB outputs.

    Each convolution carries over its last two input rows, so its output lags its input by one row.
    The total lag is less than three rows of `x`, and zero padding flushes it.
    """
    layers = dict(list(enumerate(network.convs))[first_layer:])
    dtype, x = x.dtype, x.astype(jnp.promote_types(x.dtype, jnp.float32))
    strip_count = -(-(x.shape[1] + 3) // _STRIP_ROWS)

    def split_strips(array: jax.Array, lag: int) -> jax.Array:
        rows = _STRIP_ROWS * array.shape[1] // x.shape[1]
        padding = (lag, strip_count * rows - lag - array.shape[1])
        array = jnp.pad(array[0], [padding] + [(0, 0)] * (array.ndim - 2))
        return array.reshape(strip_count, 1, rows, *array.shape[1:])

    lag, resolution, lags, halos, noises, valid_masks = 0, x.shape[2], [], {}, {}, {}
    for index, layer in layers.items():
        halos[index] = jnp.zeros((1, 2, resolution, len(layer.energy)), x.dtype)
        lag, resolution = (2 * lag + 2, 2 * resolution) if layer.up else (lag + 1, resolution)
        noises[index] = split_strips(noise[index], lag)
        # Rows outside the image must be zero.
        valid_masks[index] = split_strips(jnp.ones((1, resolution, 1, 1), x.dtype), lag)
        lags += [] if layer.up else [lag]

    def process_strip(halos: dict[int, jax.Array], strip: tuple) -> tuple[dict, list[jax.Array]]:
        x, noises, valid_masks = strip
        next_halos, rgbs = {}, []
        for index, layer in layers.items():
            next_halos[index] = x[:, -2:]
            x = jnp.concatenate([halos[index], x], 1)
            x = x.astype(dtype) if layer.up and is_faster_in_dtype(dtype, x.shape[-1]) else x
            convolve = _conv_up_strip if layer.up else _conv_strip
            x = layer(x, s[f"conv{index}"], noises[index], convolve)
            x = x * valid_masks[index]  # This also promotes `x` back to float32.
            if not layer.up:
                rgbs.append(network.to_rgbs[index // 2](x, s[f"rgb{index // 2}"]))
        return next_halos, rgbs

    _, rgbs = lax.scan(process_strip, halos, (split_strips(x, 0), noises, valid_masks))
    return [
        rgb.reshape(1, -1, *rgb.shape[3:])[:, lag : lag + rgb.shape[3]]
        for rgb, lag in zip(rgbs, lags, strict=True)
    ]


def _conv_strip(strip: jax.Array, kernel: Kernel) -> jax.Array:
    return conv_valid(_pad_columns(strip), kernel)


def _conv_up_strip(strip: jax.Array, kernel: Kernel) -> jax.Array:
    return conv_up_valid(_pad_columns(strip), kernel)


def _pad_columns(strip: jax.Array) -> jax.Array:
    return jnp.pad(strip, ((0, 0), (0, 0), (1, 1), (0, 0)))
