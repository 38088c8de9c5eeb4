"""Extend a change of hair color beyond the crop box, whose edge would be visible as a line."""

import jax
import jax.numpy as jnp

from flamejax.compositing.config import CONFIG
from flamejax.compositing.fields import CompositeFields
from flamejax.compositing.regions import sum_class_probabilities
from flamejax.imaging.filters import blur, make_border_mask, resize


@jax.jit
def extend_hair_color(
    fields: CompositeFields,
    probabilities: jax.Array,
    wide_probabilities: jax.Array,
    open_sides: jax.Array,
) -> CompositeFields:
    """Compute the hair's tone offset that `fields` lacks at its border and beyond.

    Args:
        fields: The edit inside the crop box.
        probabilities: The photo's segmentation in the crop box.
        wide_probabilities: Its segmentation in a box that is `hair_box_scale` times as wide.
        open_sides: `CropBox.get_open_sides`.

    Returns:
        Fields for the wider box.
    """
    grid, scale = len(probabilities), CONFIG.hair_box_scale
    wide_grid = round(scale * grid)
    window = make_border_mask(grid, CONFIG.face_border, sides=open_sides)
    inner_hair, outer_hair = (
        CONFIG.hair_probability(sum_class_probabilities(x, "hair"))
        for x in (probabilities, wide_probabilities)
    )

    def pad_to_wide_box(field: jax.Array, mode: str) -> jax.Array:
        margin = round((scale - 1) / 2 * len(field))
        return jnp.pad(field, ((margin, margin), (margin, margin), (0, 0)), mode)

    def extrapolate(field: jax.Array, sigma: float = CONFIG.hair_color_sigma) -> jax.Array:
        coarse = resize(field, grid // CONFIG.hair_downsampling)
        return resize(blur(pad_to_wide_box(coarse, "edge"), sigma), wide_grid)

    color = extrapolate(inner_hair * resize(fields.tone_offset, grid))
    color /= extrapolate(inner_hair * window) + 0.01
    connected = CONFIG.connected_hair(extrapolate(inner_hair, 1))
    hair = blur(resize(outer_hair, wide_grid) * connected, CONFIG.segmentation_sigma)
    tone = color * hair * (1 - pad_to_wide_box(window, "constant"))
    tone *= make_border_mask(wide_grid, CONFIG.hair_border)
    return CompositeFields(0 * tone[..., :2], 0 * tone[..., :1], 0 * tone, tone)
