"""Masks that preserve a photo's eyes and cheeks when glasses are added."""

import jax
import jax.numpy as jnp

from flamejax.compositing.config import CONFIG
from flamejax.compositing.regions import EditSegmentation, region_of, sum_class_probabilities

_NEAR_GLASSES = region_of(["glasses", "eyes", "brows", "cheeks", "nose"])


def compute_lens_mask(
    segmentation: EditSegmentation, tone_change: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Find where the photo's eyes are visible through new glasses, and the lenses' tone offset."""
    eyes = CONFIG.near_eyes(sum_class_probabilities(segmentation.photo, "eyes"))
    added = _find_added_glasses(segmentation)
    covered_eyes = eyes * CONFIG.behind_lenses(added) * _selects_glasses(segmentation)
    eye_tone, glasses_tone = (
        jnp.sum(mask * tone_change, (0, 1), keepdims=True) / (mask.sum() + 1e-6)
        for mask in (covered_eyes, added)
    )
    transparency = CONFIG.transparent_lens_tone(glasses_tone.mean())
    return covered_eyes * transparency, jnp.minimum(eye_tone, 0)


def compute_outside_glasses_mask(segmentation: EditSegmentation) -> jax.Array:
    """Mask everything outside new glasses, if the edit's region is only that of glasses."""
    adds_glasses = CONFIG.glasses_area(_find_added_glasses(segmentation).sum())
    adds_glasses *= _selects_glasses(segmentation)
    is_only_change = jnp.all(segmentation.selected_classes <= _NEAR_GLASSES)
    glasses = CONFIG.near_new_glasses(sum_class_probabilities(segmentation.edited, "glasses"))
    return adds_glasses * is_only_change * (1 - glasses)


def _find_added_glasses(segmentation: EditSegmentation) -> jax.Array:
    change = segmentation.edited - segmentation.source
    return jnp.maximum(sum_class_probabilities(change, "glasses"), 0)


def _selects_glasses(segmentation: EditSegmentation) -> jax.Array:
    return sum_class_probabilities(segmentation.selected_classes, "glasses")[0]
