"""Line drawings from photos: the flow-based difference of Gaussians (Kang, Lee and Chui 2007).

Vectors in the image plane are complex numbers, x + iy.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jax.typing import ArrayLike

from flamejax.networks import get_shifted_views, map_batch_axes, on_any_mesh, require_images
from flamejax.typechecks import check_types

STROKES = (0.5, 0.9)  # The stroke widths that the drawing model is trained on.
THRESHOLD = 0.006  # Near the center of the training range.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SURROUND_RATIO = 1.6  # The second Gaussian's sigma over the first's.
_NOISE_LEVEL = 0.99  # The paper's rho. Below 1, flat areas stay blank.
_COHERENCE_SIGMA = 2.0  # For the smoothing along a line, in pixels.
_FLOW_RADIUS = 3


@check_types
@partial(jax.jit, static_argnames="stroke")
@on_any_mesh
def line_drawing(
    images: ArrayLike, threshold: ArrayLike = 0.01, *, stroke: float = 0.7
) -> jax.Array:
    """Convert RGB images to line drawings.

    Args:
        images: Floats in [-1, 1], `(..., height, width, 3)`.
        threshold: The minimum edge response of a line. It broadcasts to `...`, so training can
            sample one for each image. The useful range is 0.003 to 0.02.
        stroke: The line width: the inner Gaussian's standard deviation, in pixels.

    Returns:
        Lines of -1 on +1, `(..., height, width, 1)`.

    Raises:
        InputError: If `images` are not RGB floats.
    """
    images = require_images("images", images)

    def detect_lines(gray: jax.Array, threshold: jax.Array) -> jax.Array:
        flow = _compute_tangent_flow(gray)
        response = _smooth_along_flow(_filter_across_flow(gray, flow, stroke), flow)
        return jnp.where(response < -threshold, -1.0, 1.0)

    gray = (images @ _LUMA + 1) / 2
    thresholds = jnp.broadcast_to(threshold, gray.shape[:-2])
    return map_batch_axes(jax.vmap(detect_lines), gray.shape[:-2], gray, thresholds)[..., None]


def sample_drawing(key: jax.Array, image: jax.Array) -> jax.Array:
    """Make one image's training drawing, with a random stroke width and threshold."""
    stroke_sample, exponent = jax.random.uniform(key, (2,))
    threshold = 0.003 * 5**exponent
    thin, thick = (line_drawing(image, threshold, stroke=stroke) for stroke in STROKES)
    return jnp.where(stroke_sample < 0.35, thick, thin)


def _compute_tangent_flow(gray: jax.Array) -> jax.Array:
    """Compute unit vectors along the edges, smoothed with more weight on stronger edges."""
    dy, dx = jnp.gradient(gray)
    tangent = -dy + 1j * dx
    magnitude = jnp.abs(tangent) / (jnp.abs(tangent).max() + 1e-12)
    flow = _normalize_vectors(tangent)
    for axis in (0, 1, 0, 1):
        total = jnp.zeros_like(flow)
        neighbors = zip(_get_neighbors(flow, axis), _get_neighbors(magnitude, axis), strict=True)
        for neighbor, neighbor_magnitude in neighbors:
            alignment = jnp.where(flow == 0, 1, (flow.conj() * neighbor).real)
            total += neighbor * alignment * (1 + jnp.tanh(neighbor_magnitude - magnitude)) / 2
        flow = _normalize_vectors(total)
    return flow


def _filter_across_flow(gray: jax.Array, flow: jax.Array, stroke: float) -> jax.Array:
    """Apply a difference of Gaussians perpendicular to `flow`."""
    radius = int(np.ceil(2.5 * _SURROUND_RATIO * stroke))
    steps = np.arange(-radius, radius + 1)
    surround = _make_gaussian_kernel(steps, _SURROUND_RATIO * stroke)
    weights = _make_gaussian_kernel(steps, stroke) - _NOISE_LEVEL * surround
    samples = jax.vmap(lambda step: _sample_at_offset(gray, 1j * step * flow, 1))(steps)
    return jnp.tensordot(weights, samples, 1, precision="highest")


def _smooth_along_flow(response: jax.Array, flow: jax.Array) -> jax.Array:
    """Apply a Gaussian along the streamline of `flow` through each pixel."""
    radius = int(2 * _COHERENCE_SIGMA)
    kernel = _make_gaussian_kernel(np.arange(-radius, radius + 1), _COHERENCE_SIGMA)
    weights = kernel[radius:].tolist()
    total = weights[0] * response
    for direction in (flow, -flow):
        offset = jnp.zeros_like(flow)
        for weight in weights[1:]:
            offset += direction
            total += weight * _sample_at_offset(response, offset, 1)
            tangent = _sample_at_offset(flow, offset, 0)
            direction = jnp.where((direction.conj() * tangent).real < 0, -tangent, tangent)
    return total


def _sample_at_offset(field: jax.Array, offset: jax.Array, order: int) -> jax.Array:
    y, x = jnp.indices(field.shape)
    return map_coordinates(field, [y + offset.imag, x + offset.real], order, "nearest")


def _get_neighbors(field: jax.Array, axis: int) -> list[jax.Array]:
    padding = [(_FLOW_RADIUS,) * 2 if index == axis else (0, 0) for index in (0, 1)]
    return get_shifted_views(jnp.pad(field, padding, "edge"), 2 * _FLOW_RADIUS + 1, axis)


def _normalize_vectors(vectors: jax.Array) -> jax.Array:
    return vectors / jnp.maximum(jnp.abs(vectors), 1e-12)


def _make_gaussian_kernel(steps: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    return weights / weights.sum()
