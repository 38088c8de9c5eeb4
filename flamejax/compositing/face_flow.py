"""The optical flow between two renderings of a face, in pixels of the parser's output."""

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.attributes import SKIN
from flamejax.compositing.config import CONFIG
from flamejax.compositing.regions import (
    ABOVE_NECK,
    CLASS_EQUIVALENCE,
    EditSegmentation,
    covers_head,
    make_region_mask,
    sum_class_probabilities,
)
from flamejax.imaging.filters import blur, resize
from flamejax.imaging.optical_flow import estimate_optical_flow

_FEATURES = ("nose", "eyes", "brows", "lips", "mouth", "glasses")
_CLASS_FEATURES = CLASS_EQUIVALENCE * ABOVE_NECK[None] / np.sqrt(CLASS_EQUIVALENCE.sum(0))


def estimate_face_flow(
    before: jax.Array, after: jax.Array, segmentation: EditSegmentation
) -> tuple[jax.Array, jax.Array]:
    """Estimate the head's flow from its pixels and classes: for the photo, and for `before`."""
    region, photo, source, edited = segmentation
    grid = len(photo)

    def extract_features(image: jax.Array, probabilities: jax.Array) -> jax.Array:
        classes = blur(resize(probabilities @ _CLASS_FEATURES, grid // 2), 1)
        head = jnp.clip(classes.sum(-1, keepdims=True), 0, 1)
        pixels = CONFIG.flow_pixel_weight * head * resize(image, grid // 2)
        return jnp.concatenate([pixels, CONFIG.flow_class_weight * classes], -1)

    flow = estimate_optical_flow(extract_features(before, source), extract_features(after, edited))
    # New frames would register as flow, and distort the eyes.
    glasses = CONFIG.static_glasses(jnp.abs(sum_class_probabilities(edited - source, "glasses")))
    flow = 2 * resize(blur(flow, CONFIG.flow_sigma), grid) * (1 - glasses)

    # The inverse normal CDF of a blurred mask approximates the distance to its boundary.
    sigma = CONFIG.flow_region_sigma
    blurred = blur(make_region_mask(segmentation), sigma)
    depth = sigma * jax.scipy.special.ndtri(blurred.clip(0.501, 0.999)) * (blurred > 0.5)
    coordinates = jnp.moveaxis(jnp.indices((grid, grid)), 0, -1) + 0.5

    def confine_flow(head_flow: jax.Array) -> jax.Array:
        x = jnp.where(covers_head(region), head_flow, _limit_flow(flow, depth))
        return _limit_flow(x, jnp.where(x < 0, coordinates, grid - coordinates))

    return confine_flow(_extend_face_flow(flow, edited)), confine_flow(flow)


def _extend_face_flow(flow: jax.Array, probabilities: jax.Array) -> jax.Array:
    """Keep the flow inside the face, and let it decay smoothly through the hair and the neck.

    Rendered hair changes its shape with any edit of the head, which would ripple the photo's hair.
    """
    face = sum_class_probabilities(probabilities, *SKIN, *_FEATURES)
    total, weight = (blur(x, CONFIG.head_flow_sigma) for x in (face * flow, face))
    extended = total / jnp.maximum(weight, 0.5)  # The weight is a half at the face's outline.
    return extended + CONFIG.face_interior(face) * (flow - extended)


def _limit_flow(flow: jax.Array, boundary_distance: jax.Array) -> jax.Array:
    """Soft-clip `flow` to `max_flow_fraction * boundary_distance` with tanh.

    A larger displacement makes the warp non-injective, which duplicates image content.
    """
    limit = CONFIG.max_flow_fraction * boundary_distance
    return limit * jnp.tanh(flow / (limit + 1e-6))
