"""A generator's random images, and pairs of them."""

from collections.abc import Iterator

import numpy as np

from flamejax.batching import choose_batch_size, map_batches, split_batches
from flamejax.errors import require_between
from flamejax.imaging.photos import to_image
from flamejax.latent.directions import Direction
from flamejax.learning.pairs.images import MAX_PAIRS, Pair, resize_to_array
from flamejax.networks.generator import Generator, map_latents, synthesize
from flamejax.typechecks import check_types


@check_types
def carried_pairs(
    generator: Generator, direction: Direction, *, count: int = 100, seed: int = 0
) -> Iterator[Pair]:
    """Render random images with and without an edit, so that another model can learn it.

    Args:
        generator: The generator that `direction` belongs to.
        direction: The edit.
        count: The number of pairs.
        seed: Selects the images.

    Returns:
        An iterator of pairs of images `(256, 256, 3)`.

    Raises:
        InputError: If `count` is not from 1 to 2,000.
    """
    require_between(1, MAX_PAIRS, count=count)
    w = sample_latents(generator, np.random.default_rng(seed), count)
    interleaved = np.concatenate(np.stack([w + np.asarray(direction.offset), w], 1))
    batches = split_batches(render_pair_images(generator, interleaved), 2)
    return ((positive, negative) for positive, negative in batches)


def sample_latents(
    generator: Generator, rng: np.random.Generator, count: int, truncation: float = 0.7
) -> np.ndarray:
    """Sample latent codes `(count, layers, dim)`, uniformly over any classes."""
    config = generator.config
    label = rng.integers(config.classes, size=count) if config.classes else None
    z = rng.normal(size=(count, config.z_dim))
    return np.asarray(map_latents(generator, z, truncation, label))


def render_pair_images(generator: Generator, w: np.ndarray) -> Iterator[np.ndarray]:
    """Render latent codes lazily, at `PAIR_RESOLUTION`."""
    batch_size = choose_batch_size(generator.config.size, len(w))
    render = map_batches(synthesize, generator, batch_size)
    for start in range(0, len(w), batch_size):
        for image in render(w[start : start + batch_size]):
            yield resize_to_array(to_image(image))
