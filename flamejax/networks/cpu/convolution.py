"""The CPU's convolution algorithms, except Winograd's, and the choice between them.

The functions named `*_valid` take an input that includes a border of one pixel, which is zeros
around an image and the neighboring rows around a strip.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from flamejax.networks.cpu import winograd
from flamejax.networks.cpu.dispatch import with_jvp_fallback, with_transpose
from flamejax.networks.resample import (
    LAYOUT,
    blur,
    depth_to_space,
    get_shifted_views,
    interleave,
    pad_zeros,
)

# Along one axis of `conv_up`, the weight of kernel tap k from input a + d - 1 to output 2a + p
# after the [1, 3, 3, 1] blur, indexed [p, d, k].
_FOLDED_BLUR = np.array([[[0, 1, 3], [3, 3, 1], [1, 0, 0]], [[0, 0, 1], [1, 3, 3], [3, 1, 0]]]) / 4
_PHASE_SLICES = (slice(None, None, -2), slice(1, 2))  # The taps of the even and odd outputs.
# XLA's default convolution unpacks its whole input, and is four times slower once that exceeds the
# cache. An input of this many elements still fits.
_MAX_CACHED_ELEMENTS = 1 << 22
_MIN_BFLOAT16_CHANNELS = 128  # With fewer channels, a matrix product is memory-bound.


class Kernel(NamedTuple):
    """A 3x3 kernel, with its precomputed transforms."""

    taps: jax.Array
    """`(3, 3, inputs, outputs)`."""
    winograd: jax.Array | None = None
    phases: list[list[jax.Array]] | None = None
    transpose: "Kernel | None" = None
    """The kernel that backpropagates a gradient from the output to the input."""


def prepare_kernel(taps: jax.Array, up: bool, resolution: int, gradient: bool = False) -> Kernel:
    """Precompute the transforms of `taps` for images of `resolution` pixels per side."""
    if up:
        transpose = Kernel(taps.swapaxes(2, 3)) if gradient else None
        return Kernel(taps, phases=_split_phases(taps), transpose=transpose)
    transpose = None
    if gradient:
        transpose = prepare_kernel(taps[::-1, ::-1].swapaxes(2, 3), up, resolution)
    transformed = winograd.transform_kernel(taps) if resolution >= 16 else None
    return Kernel(taps, winograd=transformed, transpose=transpose)


def conv(x: jax.Array, kernel: Kernel) -> jax.Array:
    """Implement `networks.convolution.conv` on the CPU."""
    return _conv_padded(conv_valid, _transpose_conv, x, kernel)


def conv_up(x: jax.Array, kernel: Kernel) -> jax.Array:
    """Implement `networks.convolution.conv_up` on the CPU."""
    return _conv_padded(conv_up_valid, _transpose_conv_up, x, kernel)


def _conv_padded(
    convolve: Callable, transpose: Callable, x: jax.Array, kernel: Kernel
) -> jax.Array:
    def forward(x: jax.Array, kernel: Kernel) -> jax.Array:
        return convolve(pad_zeros(x), kernel)

    if kernel.transpose is None:
        return forward(x, kernel)
    return with_transpose(forward, lambda y, kernel: transpose(y, kernel.transpose))(x, kernel)


def conv_valid(x: jax.Array, kernel: Kernel, dispatch: Callable = with_jvp_fallback) -> jax.Array:
    """Apply a 3x3 convolution with the fastest algorithm for its shape, measured on two cores."""
    # In half precision only matrix products are fast, and Winograd is too inaccurate.
    if x.dtype.itemsize < 4:
        return conv_valid(x.astype(jnp.float32), kernel, dispatch).astype(x.dtype)
    n, height, width, channels = x.shape
    pixel_count, max_channels = n * (height - 2) * (width - 2), max(kernel.taps.shape[2:])
    taps = kernel.taps.astype(x.dtype)
    # Winograd's transforms are amortized only from this many pixels.
    min_pixels = min(channels**2 / 128, 1024) if kernel.winograd is None else 256
    if channels < 16 or pixel_count < min_pixels:
        convolve = _conv_im2col if pixel_count <= 256 else dispatch(_conv_direct, _conv_im2col)
        return convolve(x, taps)
    if max_channels <= 32:
        direct = _conv_direct if x.size <= _MAX_CACHED_ELEMENTS else _conv_widened
        return dispatch(direct, winograd.conv)(x, taps)
    return winograd.conv(x, taps, kernel.winograd)


def is_faster_in_dtype(dtype: jax.typing.DTypeLike, channels: int) -> bool:
    """Return whether `conv_up` on `channels` input channels is faster in `dtype` than float32."""
    return jnp.dtype(dtype) == jnp.bfloat16 and channels >= _MIN_BFLOAT16_CHANNELS


def conv_up_valid(x: jax.Array, kernel: Kernel) -> jax.Array:
    """Apply an upsampling convolution with the fastest algorithm for its shape."""
    n, height, width, channels = x.shape
    if x.dtype.itemsize < 4 and not is_faster_in_dtype(x.dtype, channels):
        return conv_up_valid(x.astype(jnp.float32), kernel).astype(x.dtype)
    taps = kernel.taps.astype(x.dtype)
    phases = jax.tree.map(lambda phase: phase.astype(x.dtype), kernel.phases or _split_phases(taps))
    if x.dtype == jnp.bfloat16:
        return _conv_up_polyphase(_conv_per_tap, x, phases)
    # A batch of many pixels amortizes the folded kernel, whose gradient is twice as fast.
    if n > 1 and n * (height - 2) * (width - 2) >= 8 * channels:
        return _conv_up_folded(x, taps)
    variants = (partial(_conv_up_polyphase, convolve) for convolve in (_conv_direct, _conv_per_tap))
    return with_jvp_fallback(*variants)(x, phases)


def _conv_direct(x: jax.Array, taps: jax.Array) -> jax.Array:
    return lax.conv_general_dilated(x, taps, (1, 1), "VALID", dimension_numbers=LAYOUT)


def _conv_widened(x: jax.Array, taps: jax.Array) -> jax.Array:
    """Make the output wider than the input, which selects Eigen's lazily unpacking convolution."""
    y = lax.conv_general_dilated(x, taps, (1, 1), ((0, 0), (0, 3)), dimension_numbers=LAYOUT)
    return y[:, :, :-3]


def _conv_im2col(x: jax.Array, taps: jax.Array) -> jax.Array:
    views = [view for row in get_shifted_views(x, 3, 1) for view in get_shifted_views(row, 3, 2)]
    return jnp.concatenate(views, -1) @ lax.collapse(taps, 0, 3)


def _conv_per_tap(x: jax.Array, taps: jax.Array) -> jax.Array:
    height, width = taps.shape[:2]
    multiply = partial(jnp.matmul, preferred_element_type=jnp.promote_types(x.dtype, jnp.float32))
    terms = (
        get_shifted_views(get_shifted_views(multiply(x, taps[i, j]), height, 1)[i], width, 2)[j]
        for i, j in np.ndindex(height, width)
    )
    return reduce(jnp.add, terms)


def _conv_up_folded(x: jax.Array, taps: jax.Array) -> jax.Array:
    """Fold the blur into the kernel: one plain convolution then gives all four output phases."""
    fold = np.einsum("pdk,qel->depqkl", _FOLDED_BLUR, _FOLDED_BLUR).astype(taps.dtype)
    folded = jnp.einsum("depqkl,klio->deipqo", fold, taps)
    return depth_to_space(conv_valid(x, Kernel(lax.collapse(folded, 3))))


def _split_phases(taps: jax.Array) -> list[list[jax.Array]]:
    return [[taps[rows, columns] for columns in _PHASE_SLICES] for rows in _PHASE_SLICES]


def _conv_up_polyphase(
    convolve: Callable, x: jax.Array, phases: list[list[jax.Array]]
) -> jax.Array:
    """Convolve the even and odd output phases separately, then blur along one axis at a time."""
    rows = [_blur_phases(*(convolve(x, taps) for taps in row), axis=2) for row in phases]
    return _blur_phases(*rows, axis=1).astype(x.dtype)


def _blur_phases(*phases: jax.Array, axis: int) -> jax.Array:
    even, next_even = get_shifted_views(phases[0], 2, axis)
    previous_odd, odd, next_odd = get_shifted_views(phases[1], 3, axis)
    return interleave(
        0.25 * (previous_odd + next_even) + 0.75 * (even + odd),
        0.25 * (even + next_odd) + 0.75 * (odd + next_even),
        axis,
    )


def _transpose_conv(y: jax.Array, kernel: Kernel) -> jax.Array:
    """Apply the transpose of `conv`. Reverse mode only evaluates it, so it needs no fallback."""
    return conv_valid(pad_zeros(y), kernel, dispatch=lambda fast, _: fast)


def _transpose_conv_up(y: jax.Array, kernel: Kernel) -> jax.Array:
    """Apply the transpose of `conv_up`: a blur and a strided convolution, in chunks of rows."""
    n, height, width, _ = y.shape
    chunk_count = math.gcd(height // 2, 1 << (8 * y.size // _MAX_CACHED_ELEMENTS).bit_length())
    rows, taps, y = height // chunk_count, kernel.taps.astype(y.dtype), pad_zeros(y, 2)

    def convolve_chunk(index: jax.Array) -> jax.Array:
        blurred = blur(lax.dynamic_slice_in_dim(y, index * rows, rows + 4, 1))
        return lax.conv_general_dilated(blurred, taps, (2, 2), "VALID", dimension_numbers=LAYOUT)

    x = lax.map(convolve_chunk, jnp.arange(chunk_count))
    return x.swapaxes(0, 1).reshape(n, height // 2, width // 2, -1)
