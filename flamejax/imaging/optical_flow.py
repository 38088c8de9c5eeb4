"""Optical flow between two small square images."""

import jax
import jax.numpy as jnp
from jax.scipy.ndimage import map_coordinates

from flamejax.imaging.filters import blur, compute_absolute_difference, resize
from flamejax.networks.resample import resize_area

_SMOOTHNESS_WEIGHT = 0.04


def estimate_optical_flow(source: jax.Array, target: jax.Array) -> jax.Array:
    """Estimate the offset from each pixel of `target` to its position in `source`.

    This is Horn and Schunck's method, from coarse to fine.
    """

    def refine_flow(flow: jax.Array, source: jax.Array, target: jax.Array) -> jax.Array:
        warped = warp_image(source, flow)
        gradients = jnp.stack(jnp.gradient((warped + target) / 2, axis=(0, 1)), -1)
        # Downweight content that is in only one image, so that it does not bias the flow.
        confidence = 1 / (1 + (compute_absolute_difference(warped, target) / 0.2) ** 2)
        structure_tensor = jnp.mean(gradients[..., None] * gradients[..., None, :], 2)
        normal_matrix = confidence[..., None] * structure_tensor
        rhs = confidence * jnp.mean(gradients * (target - warped)[..., None], 2)
        rhs += jnp.sum(normal_matrix * flow[:, :, None], -1)
        regularized = normal_matrix + _SMOOTHNESS_WEIGHT * jnp.eye(2)[None, None]
        (a, b), (_, d) = jnp.moveaxis(regularized, (2, 3), (0, 1))

        def relax_flow(_: int, flow: jax.Array) -> jax.Array:
            y, x = jnp.moveaxis(rhs + _SMOOTHNESS_WEIGHT * 0.99 * blur(flow, 0.7), -1, 0)
            return jnp.stack([d * y - b * x, a * x - b * y], -1) / (a * d - b * b)[..., None]

        return jax.lax.fori_loop(0, 20, relax_flow, flow)

    flow = jnp.zeros((len(source) // 8, len(source) // 8, 2))
    for resolution in (len(source) // 4, len(source) // 2, len(source)):
        pair = resize_area(jnp.stack([source, target]), resolution, resolution)
        # High-pass filter, so that illumination changes do not register as flow.
        pair -= jax.vmap(lambda image: blur(image, 3))(pair)
        flow = jax.lax.fori_loop(
            0, 3, lambda _, m, p=pair: refine_flow(m, *p), 2 * resize(flow, resolution)
        )
    return flow


def warp_image(image: jax.Array, flow: jax.Array) -> jax.Array:
    """Sample `image` bilinearly at each pixel position plus `flow`."""
    coordinates = list(jnp.indices(image.shape[:2]) + jnp.moveaxis(flow, -1, 0))
    return jax.vmap(lambda x: map_coordinates(x, coordinates, 1, "nearest"), 2, 2)(image)
