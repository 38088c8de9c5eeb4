"""Estimate an edit's fields for each segmentation class, so that they follow the photo's outlines.

A rendering is never exactly aligned with its photo, and the error would cause halos and ghosting.
"""

import jax
import jax.numpy as jnp

from flamejax.attributes import SKIN
from flamejax.compositing.config import CONFIG
from flamejax.compositing.face_flow import estimate_face_flow
from flamejax.compositing.fields import CompositeFields, to_tone
from flamejax.compositing.glasses import (
    compute_lens_mask,
    compute_outside_glasses_mask,
)
from flamejax.compositing.regions import (
    ABOVE_NECK,
    CLASS_EQUIVALENCE,
    EditSegmentation,
    covers_head,
    make_region_mask,
    region_of,
    sum_class_probabilities,
    targets_class,
)
from flamejax.imaging.filters import blur, make_border_mask, resize
from flamejax.imaging.optical_flow import warp_image


@jax.jit
def estimate_face_fields(
    before: jax.Array, after: jax.Array, segmentation: EditSegmentation, open_sides: jax.Array
) -> CompositeFields:
    """Warp the photo as its classes moved, offset each class's tone, and generate new classes.

    Args:
        before: The unedited rendering, `(size, size, 3)`.
        after: The edited rendering.
        segmentation: The edit's region, and the class probabilities.
        open_sides: `CropBox.get_open_sides`. The fields fall to zero towards these sides.
    """
    grid = len(segmentation.photo)
    size = max(len(before), grid)
    is_sharp = len(before) >= grid  # Such a generator renders usable teeth and hair strands.
    before, after = (
        jax.image.resize(jnp.clip(x, -1, 1), (size, size, 3), "cubic").clip(-1, 1)
        for x in (before, after)
    )
    region, *probabilities = segmentation
    smoothed = (blur(x, CONFIG.segmentation_sigma) for x in probabilities)
    segmentation = EditSegmentation(region, *smoothed)
    if not is_sharp:
        segmentation = _relabel_hair(segmentation)
    mouth = is_sharp * _compute_mouth_mask(segmentation)
    window = make_border_mask(grid, CONFIG.face_border, sides=open_sides)
    window *= 1 - is_sharp * compute_outside_glasses_mask(segmentation)

    flow, source_flow = (x * window for x in estimate_face_flow(before, after, segmentation))
    segmentation = segmentation._replace(
        photo=warp_image(segmentation.photo, flow),
        source=warp_image(segmentation.source, source_flow),
    )
    _, photo, source, edited = segmentation
    warped = warp_image(before, resize(source_flow, size) * size / grid)
    tone_change = to_tone(after) - to_tone(warped)
    coarse_change = resize(tone_change, grid)

    # The renderings' difference is valid inside a class on which all three images agree, and
    # across a large new area. Near outlines, each class of the photo gets its local mean change.
    unchanged = source * (edited @ CLASS_EQUIVALENCE)
    relabelled = _compute_head_mask(segmentation) * (1 - unchanged.sum(-1, keepdims=True))
    selected = jnp.minimum(segmentation.selected_classes @ CLASS_EQUIVALENCE, 1)
    textureless = selected * (1 - is_sharp * region_of("hair"))
    agreed = CONFIG.agreed_class(((photo @ CLASS_EQUIVALENCE) * unchanged) @ textureless[:, None])
    outside = 1 - photo @ segmentation.reachable_classes[:, None]
    large = CONFIG.large_new_area(
        blur(relabelled, CONFIG.large_new_area_sigma) - CONFIG.surroundings_penalty * outside
    )
    exact = jnp.maximum(agreed, large)
    mean_change = _average_by_class(coarse_change, unchanged, photo * selected[None, None])

    magnitude = jnp.abs(resize(after - warped, grid)).mean(-1, keepdims=True)
    new = CONFIG.new_class(relabelled) * CONFIG.visible_change(magnitude)
    new *= 1 - outside * (1 - large)
    lenses, lens_tone = compute_lens_mask(segmentation, coarse_change)
    skin = _compute_uncovered_skin_mask(segmentation, new)
    hairline = is_sharp * _compute_hairline_mask(segmentation, new)
    generated = jnp.stack([new, skin, hairline, mouth]).max(0)

    mask = make_region_mask(segmentation) * window
    protected = _compute_teeth_mask(segmentation)
    alpha, tone_weight, exact, smooth_change = (
        resize(field, size)
        for field in (
            mask * (1 - lenses) * generated,
            mask * (1 - CONFIG.protected_tone_fraction * protected),
            (1 - lenses) * exact,
            (1 - lenses) * ((1 - exact) * mean_change) + lenses * lens_tone,
        )
    )
    tone_offset = tone_weight * (exact * tone_change + smooth_change)
    return CompositeFields(resize(flow, size) / grid, alpha, alpha * after, tone_offset)


def _relabel_hair(segmentation: EditSegmentation) -> EditSegmentation:
    """Label as hair again what the edited rendering shows as a class outside the region.

    The parser misclassifies a small generator's recolored hair.
    """
    _, photo, source, edited = segmentation
    hair = jnp.minimum(*(sum_class_probabilities(x, "hair") for x in (photo, source)))
    misclassified = hair * edited * ((1 - segmentation.selected_classes) * ABOVE_NECK)[None, None]
    as_hair = misclassified.sum(-1, keepdims=True) * region_of("hair")[None, None]
    return segmentation._replace(edited=edited - misclassified + as_hair)


def _compute_head_mask(segmentation: EditSegmentation) -> jax.Array:
    """Find where a change of class is new content. A whole-head edit only moves the outline."""
    heads = [x @ ABOVE_NECK[:, None] for x in (segmentation.source, segmentation.edited)]
    return jnp.where(covers_head(segmentation.region), jnp.minimum(*heads), jnp.maximum(*heads))


def _average_by_class(change: jax.Array, unchanged: jax.Array, photo: jax.Array) -> jax.Array:
    """Average `change` locally within each `unchanged` class, and place it by `photo`'s classes."""
    grid = len(change)

    def sum_locally(field: jax.Array) -> jax.Array:
        coarse = blur(resize(field.reshape(grid, grid, -1), grid // 4), CONFIG.class_tone_sigma)
        return resize(coarse, grid).reshape(field.shape)

    weights = (unchanged @ CLASS_EQUIVALENCE)[..., None]
    total_weights = sum_locally(weights) + CONFIG.class_tone_regularizer
    means = sum_locally(weights * change[:, :, None]) / total_weights
    return jnp.einsum("yxp,yxpc->yxc", photo, means)


def _compute_mouth_mask(segmentation: EditSegmentation) -> jax.Array:
    """Mask the mouth and lips if teeth appear or disappear, which no warp can produce."""
    region, photo, source, edited = segmentation
    area_before, area_after = (sum_class_probabilities(x, "mouth").sum() for x in (source, edited))
    larger_area = jnp.maximum(area_before, area_after) + CONFIG.closed_mouth_area
    has_changed = CONFIG.mouth_area_change(jnp.abs(area_after - area_before) / larger_area)
    lips = jnp.maximum(*(sum_class_probabilities(x, "lips", "mouth") for x in (photo, edited)))
    return targets_class(region, "mouth") * has_changed * CONFIG.near_mouth(lips)


def _compute_teeth_mask(segmentation: EditSegmentation) -> jax.Array:
    """Mask the photo's teeth in an edit of the lips. Rendered teeth brighten as the mouth opens."""
    region, photo, _, edited = segmentation
    teeth = sum_class_probabilities(photo, "mouth") * sum_class_probabilities(edited, "mouth")
    return targets_class(region, "lips") * CONFIG.teeth(teeth)


def _compute_uncovered_skin_mask(segmentation: EditSegmentation, new: jax.Array) -> jax.Array:
    """Mask the skin around `new` skin, where strands of the removed hair would remain."""
    skin = sum_class_probabilities(segmentation.edited, *SKIN)
    uncovered = new * sum_class_probabilities(segmentation.source, "hair", "hat") * skin
    return CONFIG.near_uncovered_skin(uncovered) * CONFIG.class_interior(skin)


def _compute_hairline_mask(segmentation: EditSegmentation, new: jax.Array) -> jax.Array:
    """Mask the hair around `new` bangs, where the previous hairline would be visible."""
    hair = sum_class_probabilities(segmentation.edited, "hair")
    bangs = new * sum_class_probabilities(segmentation.source, "forehead") * hair
    return CONFIG.near_new_bangs(bangs) * CONFIG.class_interior(hair)
