"""Winograd's F(4x4, 3x3): a 3x3 convolution with a quarter of the multiplications."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Interpolation points 0, 1, -1, 2, -2 and infinity (Lavin and Gray 2016, section 4.3).
_INPUT_TRANSFORM = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OUTPUT_TRANSFORM = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# From this many elements, transformed kernels dominate a program's peak memory.
_MIN_CHUNKED_KERNEL_SIZE = 9 * 256**2


def transform_kernel(taps: jax.Array) -> jax.Array:
    """Transform `taps` from `(3, 3, inputs, outputs)` to `(36, inputs, outputs)`."""
    return _apply_transform(_KERNEL_TRANSFORM, taps).reshape(36, *taps.shape[2:])


def conv(x: jax.Array, taps: jax.Array, transformed: jax.Array | None = None) -> jax.Array:
    """Compute each 4x4 tile of the output from a 6x6 tile of `x`, which includes its border."""
    n, height, width, channels = x.shape
    height, width = height - 2, width - 2
    tile_rows, tile_columns = -(-height // 4), -(-width // 4)
    tiles = jnp.pad(x, ((0, 0), (0, -height % 4 + 2), (0, -width % 4 + 2), (0, 0)))
    tiles = tiles.reshape(n, tile_rows + 1, 4, tile_columns + 1, 4, channels)
    tiles = tiles.transpose(2, 4, 0, 1, 3, 5)
    tiles = jnp.concatenate([tiles[:, :, :, :-1], tiles[:2, :, :, 1:]], 0)
    tiles = jnp.concatenate([tiles[:, :, :, :, :-1], tiles[:, :2, :, :, 1:]], 1)
    tiles = _apply_transform(_INPUT_TRANSFORM, tiles).reshape(36, -1, channels)
    products = _multiply_tiles(tiles, taps) if transformed is None else tiles @ transformed
    y = _apply_transform(_OUTPUT_TRANSFORM, products).reshape(4, 4, n, tile_rows, tile_columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(n, 4 * tile_rows, 4 * tile_columns, -1)
    return y[:, :height, :width].astype(x.dtype)


def _multiply_tiles(tiles: jax.Array, taps: jax.Array) -> jax.Array:
    """Multiply transformed `tiles` by the transformed kernel, which is 4 times the size of `taps`.

    XLA would transform every layer's kernel up front, so a large one is transformed in chunks.
    """
    if taps.size < _MIN_CHUNKED_KERNEL_SIZE or tiles.shape[1] > tiles.shape[2]:
        return tiles @ transform_kernel(taps)

    def multiply_chunk(inputs: tuple) -> jax.Array:
        rows, tiles = inputs
        return tiles @ (rows @ taps.reshape(9, -1)).reshape(-1, *taps.shape[2:])

    rows = _make_2d_transform(_KERNEL_TRANSFORM, taps).reshape(6, 6, 9)
    products = lax.map(multiply_chunk, (rows, tiles.reshape(6, 6, *tiles.shape[1:])))
    return lax.collapse(products, 0, 2)


def _apply_transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    return _make_2d_transform(matrix, x) @ x.reshape(matrix.shape[1] ** 2, -1)


def _make_2d_transform(matrix: np.ndarray, reference: jax.Array) -> np.ndarray:
    """Make the matrix that applies `matrix` along both spatial axes, in at least float32."""
    return np.kron(matrix, matrix).astype(jnp.promote_types(reference.dtype, jnp.float32))
