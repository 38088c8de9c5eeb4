"""Differentiable augmentation of the discriminator's inputs (Karras et al. 2020, "ADA").

Each transform is applied with a probability below 1, so the generator does not learn to produce it.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# The strengths are the paper's (appendix B).
_MAX_SHIFT = 0.125  # As a fraction of the side length.
# The standard deviations of the three scale factors are in log2 units.
_ZOOM_STD, _BRIGHTNESS_STD, _CONTRAST_STD, _SATURATION_STD = 0.2, 0.2, 0.5, 1.0


def augment(
    key: jax.Array, image: jax.Array, probability: jax.Array, recolor: ArrayLike = True
) -> jax.Array:
    """Flip, shift, zoom and recolor one image `(size, size, 3)`, each with `probability`."""
    gate_key, shift_key, amount_key = jax.random.split(key, 3)
    flip, shift, *gates = jax.random.uniform(gate_key, (6,)) < probability
    amounts = jnp.stack(gates) * jax.random.normal(amount_key, (4,))
    zoom, (brightness, contrast, saturation) = amounts[0], jnp.where(recolor, amounts[1:], 0)
    flip_sample, *offsets = jax.random.uniform(shift_key, (3,), minval=-1)

    size, scale = len(image), 2 ** (_ZOOM_STD * zoom)
    image = jnp.where(flip & (flip_sample > 0), image[:, ::-1], image)
    rows, columns = (
        _make_resampling_matrix(size, scale, shift * jnp.round(_MAX_SHIFT * size * x))
        for x in offsets
    )
    image = jnp.einsum("yi,ijc,xj->yxc", rows, image, columns)

    image = (image + _BRIGHTNESS_STD * brightness) * 2 ** (_CONTRAST_STD * contrast)
    gray = image.mean(-1, keepdims=True)
    return gray + (image - gray) * 2 ** (_SATURATION_STD * saturation)


def _make_resampling_matrix(size: int, scale: jax.Array, shift: jax.Array) -> jax.Array:
    """Build the linear interpolation matrix for one axis, with reflection padding."""
    pixels, center = jnp.arange(size), (size - 1) / 2
    source_positions = (pixels - center) / scale + center - shift
    reflected = size - 1 - jnp.abs(source_positions % (4 * center) - (size - 1))
    return jnp.maximum(1 - jnp.abs(reflected[:, None] - pixels[None]), 0)
