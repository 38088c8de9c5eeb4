"""Filters and masks for arrays `(height, width, channels)`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.networks.resample import get_shifted_views


def blur(x: jax.Array, sigma: float) -> jax.Array:
    """Apply a Gaussian blur truncated at `2 * sigma`, so that more distant zeros stay exact."""
    radius = round(2 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    x = jnp.pad(x, ((radius, radius), (radius, radius), (0, 0)), "edge")
    for axis in (0, 1):
        views = get_shifted_views(x, len(weights), axis)
        taps = zip((weights / weights.sum()).tolist(), views, strict=True)
        x = sum((weight * view for weight, view in taps), jnp.zeros(()))
    return x


def smoothstep(x: jax.Array, low: float, high: float) -> jax.Array:
    """Interpolate smoothly from exactly 0 at `low` to exactly 1 at `high`."""
    t = jnp.clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)


def resize(x: jax.Array, resolution: int) -> jax.Array:
    return jax.image.resize(x, (resolution, resolution, x.shape[-1]), "linear")


def compute_absolute_difference(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute the absolute difference, averaged over the channels."""
    return jnp.abs(a - b).mean(-1, keepdims=True)


def make_border_mask(
    size: int, border: float, height: float = 1, sides: Any = (True,) * 4
) -> jax.Array:
    """Make a mask `(size, size, 1)` that is 1 inside the image and fades to 0 over `border` px.

    `height` is the fraction of the square that the image fills. `sides` has a boolean for each of
    the top, bottom, left and right edges, which selects whether that edge fades.
    """
    offsets = (jnp.arange(size)[None] + 0.5 - size / 2) * jnp.array([[-1], [1], [-1], [1]])
    fades = smoothstep(size / 2 * jnp.array([[height], [height], [1], [1]]) - offsets, 1, border)
    top, bottom, left, right = jnp.where(jnp.asarray(sides)[:, None], fades, 1)
    return jnp.outer(top * bottom, left * right)[..., None]
