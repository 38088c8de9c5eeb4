"""Resampling of NHWC arrays, as shifted sums and small matrix products that XLA fuses."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from flamejax.typechecks import check_types

LAYOUT = ("NHWC", "HWIO", "NHWC")


@check_types
def get_shifted_views(x: jax.Array, count: int, axis: int) -> list[jax.Array]:
    """Slice the inputs that each tap of a 1D filter reads, without padding.

    Args:
        x: The array to filter.
        count: The number of taps.
        axis: The axis to filter along.

    Returns:
        `count` slices that start at 0, 1 and so on, each `count - 1` shorter than `x` along `axis`.
    """
    length = x.shape[axis] - count + 1
    return [lax.slice_in_dim(x, start, start + length, axis=axis) for start in range(count)]


def interleave(even: jax.Array, odd: jax.Array, axis: int) -> jax.Array:
    """Alternate two arrays along `axis`."""
    return lax.collapse(jnp.stack([even, odd], axis + 1), axis, axis + 2)


@check_types
def space_to_depth(x: jax.Array) -> jax.Array:
    """Halve the resolution by moving each 2x2 block into the channels.

    Args:
        x: `(n, height, width, channels)`, with even `height` and `width`.

    Returns:
        `(n, height // 2, width // 2, 4 * channels)`.
    """
    n, height, width, _ = x.shape
    x = x.reshape(n, height // 2, 2, width // 2, -1).swapaxes(2, 3)
    return x.reshape(n, height // 2, width // 2, -1)


@check_types
def depth_to_space(x: jax.Array) -> jax.Array:
    """Double the resolution by rearranging each pixel's channels as a 2x2 block.

    Args:
        x: `(n, height, width, 4 * channels)`.

    Returns:
        `(n, 2 * height, 2 * width, channels)`.
    """
    n, height, width, _ = x.shape
    return x.reshape(n, height, width, 2, -1).swapaxes(2, 3).reshape(n, 2 * height, 2 * width, -1)


def pad_zeros(x: jax.Array, width: int = 1) -> jax.Array:
    """Pad each image with `width` zeros on every side."""
    return jnp.pad(x, ((0, 0), (width, width), (width, width), (0, 0)))


def blur(x: jax.Array) -> jax.Array:
    """Apply StyleGAN2's [1, 3, 3, 1] filter, with gain 4 for upsampling. It trims 3 px."""
    for axis in (1, 2):
        a, b, c, d = get_shifted_views(x, 4, axis)
        x = 0.25 * (a + d) + 0.75 * (b + c)
    return x


def upsample(x: jax.Array) -> jax.Array:
    """Double the resolution with StyleGAN2's [1, 3, 3, 1] filter and zero padding."""
    x = pad_zeros(x)
    for axis in (2, 1):
        before, center, after = get_shifted_views(x, 3, axis)
        x = interleave(0.75 * center + 0.25 * before, 0.75 * center + 0.25 * after, axis)
    return x


def downsample(x: jax.Array) -> jax.Array:
    """Average each 2x2 block."""
    n, height, width, channels = x.shape
    x = x.reshape(n, height // 2, 2, width // 2, 2, channels)
    x = x[:, :, 0] + x[:, :, 1]
    return 0.25 * (x[:, :, :, 0] + x[:, :, :, 1])


@check_types
def resize_area(x: jax.Array, height: int, width: int) -> jax.Array:
    """Resize by averaging whole source pixels, as PyTorch's `interpolate(mode="area")` does.

    Args:
        x: Images in NHWC layout.
        height: The output height.
        width: The output width.

    Returns:
        `(n, height, width, channels)`.
    """
    for axis, target_size in ((1, height), (2, width)):
        source_size = x.shape[axis]
        if target_size % source_size == 0:
            x = jnp.repeat(x, target_size // source_size, axis)
        elif source_size % target_size == 0:
            blocks = target_size, source_size // target_size
            x = x.reshape(*x.shape[:axis], *blocks, *x.shape[axis + 1 :]).mean(axis + 1)
        else:
            target, source = np.ogrid[:target_size, :source_size]
            overlaps = source >= target * source_size // target_size
            overlaps &= source * target_size < (target + 1) * source_size
            x = _resample_axis(x, overlaps / overlaps.sum(1, keepdims=True), axis)
    return x


def resize_corners(x: jax.Array, height: int, width: int) -> jax.Array:
    """Resize bilinearly with the corner pixels aligned (`align_corners=True`)."""
    for axis, target_size in ((1, height), (2, width)):
        source_size = x.shape[axis]
        positions = np.linspace(0, source_size - 1, target_size)
        distance = np.abs(positions[:, None] - np.arange(source_size))
        x = _resample_axis(x, np.maximum(1 - distance, 0), axis)
    return x


def _resample_axis(x: jax.Array, weights: np.ndarray, axis: int) -> jax.Array:
    mixed = jnp.tensordot(weights.astype(x.dtype), x, (1, axis), precision="highest")
    return jnp.moveaxis(mixed, 0, axis)
