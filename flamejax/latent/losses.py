"""Image losses that need no downloaded network."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.errors import InputError
from flamejax.networks.discriminator import Discriminator, extract_discriminator_features
from flamejax.networks.resample import downsample
from flamejax.typechecks import check_types

_EDGE_LOSS_WEIGHT = 0.25


@check_types
def image_distance(images: jax.Array, targets: jax.Array) -> jax.Array:
    """Compute the mean squared error, plus the absolute error of image gradients at every scale.

    Squared error alone favors blurred results. The gradient term recovers eyes, lips and eyeglass
    frames, and has the most weight at the center, where an aligned image has its main content.

    Args:
        images: `(n, height, width, channels)`.
        targets: Images of the same shape.

    Returns:
        Distances `(n,)`.

    Raises:
        InputError: If the arguments are not batches of one shape.
    """
    if images.ndim != 4 or images.shape[1:] != targets.shape[1:]:
        shapes = f"{images.shape} and {targets.shape}"
        raise InputError(f"`images` and `targets` must be batches of one shape, not {shapes}.")
    error = images - targets
    total = jnp.mean(error**2, (1, 2, 3))
    scale_count = max(1, error.shape[1].bit_length() - 4)
    for _ in range(scale_count):
        for axis in (1, 2):
            edges = jnp.sqrt(jnp.diff(error, axis=axis) ** 2 + 1e-4).mean(-1)
            weights = _make_center_weights(*edges.shape[1:])
            total += _EDGE_LOSS_WEIGHT / scale_count * jnp.sum(edges * weights, (1, 2))
        error = downsample(error)
    return total


@check_types
def feature_distance(
    discriminator: Discriminator,
    images: jax.Array,
    targets: jax.Array,
    dtype: jax.typing.DTypeLike = jnp.float32,
) -> jax.Array:
    """Compute the distance between a discriminator's features of each image and of its target.

    As in LPIPS, the features at each position are normalized. A discriminator is sensitive to blur,
    so inversion with this loss gives sharp results.

    Args:
        discriminator: The feature extractor.
        images: `(n, size, size, channels)`, at the discriminator's resolution.
        targets: Images of the same shape.
        dtype: The dtype of the discriminator's activations.

    Returns:
        Distances `(n,)`, from 0 to 4.

    Raises:
        InputError: If the images are not batches of floats with the discriminator's shape.
    """

    maps = (extract_discriminator_features(discriminator, x, dtype) for x in (images, targets))
    # Skip the 4 px map if there is another: it is too coarse to localize features.
    return jnp.broadcast_to(compare_feature_maps(*(x[:-1] or x for x in maps)), len(images))


def compare_feature_maps(first: Sequence[jax.Array], second: Sequence[jax.Array]) -> jax.Array:
    """Average the squared distance between normalized features over positions and maps: `(n,)`."""

    def normalize(x: jax.Array) -> jax.Array:
        x = x.astype(jnp.float32)
        return x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-6)

    squared = (
        jnp.sum((normalize(a) - normalize(b)) ** 2, -1) for a, b in zip(first, second, strict=True)
    )
    distances = [jnp.sum(x * _make_center_weights(*x.shape[1:]), (1, 2)) for x in squared]
    return sum(distances, jnp.zeros(())) / max(1, len(distances))


def _make_center_weights(height: int, width: int) -> np.ndarray:
    """Make spatial weights `(1, height, width)` that peak near the center and sum to 1."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    weights = 0.15 + np.exp(-4 * (x**2 + (y - 0.1) ** 2))
    return (weights / weights.sum()).astype(np.float32)[None]
