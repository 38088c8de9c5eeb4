"""Inpaint a photo's glasses from a rendering without them.

The renderings' difference would leave whatever part of the frames the fit did not reproduce.
"""

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.attributes import SKIN
from flamejax.compositing.config import CONFIG
from flamejax.compositing.fields import CompositeFields
from flamejax.compositing.regions import EditSegmentation, sum_class_probabilities
from flamejax.imaging.filters import blur, resize


@jax.jit
def estimate_removal_fields(
    face: jax.Array, after: jax.Array, segmentation: EditSegmentation
) -> CompositeFields:
    """Replace the glasses of the aligned `face` by `after`, but keep eyes behind clear lenses."""
    _, photo, _, edited = segmentation
    grid = len(photo)
    size = max(len(after), grid)
    face, after = resize(face, grid), jax.image.resize(after.clip(-1, 1), (size, size, 3), "cubic")
    covered = CONFIG.near_removed_glasses(sum_class_probabilities(photo, "glasses"))
    skins = (sum_class_probabilities(x, *SKIN, "nose") for x in (photo, edited))
    visible_skin = jnp.minimum(*skins) * (1 - covered)

    # Interpolate the rendering's color error across the glasses, so that no outline shows.
    error = visible_skin * (face - resize(after, grid))
    error, weight = (blur(x, CONFIG.inpainting_sigma) for x in (error, visible_skin))
    corrected = after + resize(error / (weight + CONFIG.class_tone_regularizer), size)
    alpha = resize(covered * (1 - _find_visible_eyes(face, visible_skin)), size)
    zeros = jnp.zeros_like(after)
    return CompositeFields(zeros[..., :2], alpha, alpha * corrected.clip(-1, 1), zeros)


def _find_visible_eyes(face: jax.Array, skin: jax.Array) -> jax.Array:
    """Mask the eyes, unless the lenses are dark. The parser labels them as glasses."""
    y, x = (np.indices(skin.shape)[:2] + 0.5) / len(skin)
    (center_y, center_x), (radius_y, radius_x) = CONFIG.eye_center, CONFIG.eye_radii
    distance = np.hypot((y - center_y) / radius_y, (abs(x - 0.5) - center_x) / radius_x)
    eyes = CONFIG.eye_ellipse(jnp.asarray(-distance))
    lens_brightness, skin_brightness = (
        jnp.average(1 + face.mean(-1, keepdims=True), weights=mask + 1e-6) for mask in (eyes, skin)
    )
    return eyes * CONFIG.clear_lens_brightness(lens_brightness / (skin_brightness + 1e-6))
