"""Scale a direction so that strength 1 changes a photo as much as the pairs' pixels changed.

Their latent codes underestimate small changes, which the encoder omits, and overestimate others.
"""

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.batching import choose_batch_size, map_batches
from flamejax.compositing.blend import composite_aligned_faces
from flamejax.compositing.regions import EditSegmentation, make_region_mask
from flamejax.imaging.photos import to_array
from flamejax.latent.directions import Direction
from flamejax.learning.encoded import EncodedPairs
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.parser import Parser
from flamejax.networks.resample import resize_area

_RESOLUTION = 64
_MAX_PAIRS = 16
_FACTORS = (0.5, 1, 1.25, 1.5, 2, 3, 4)  # Of the change in the pairs' latent codes.


def calibrate_strength(
    generator: Generator, direction: Direction, pairs: EncodedPairs, parser: Parser
) -> Direction:
    """Scale `direction` until its effect equals the pairs', projected on their common change.

    A factor above 1 is used only while it reduces the error against the positive halves.
    Otherwise it would distort the face to compensate for what the generator cannot render.
    """
    pairs, region = pairs[:_MAX_PAIRS], direction.region
    changes = compute_pixel_changes(pairs)
    if region is not None:  # No factor can produce the change outside the region.
        changes = changes * _make_region_masks(pairs, region, parser)
    # Leave-one-out, so that one pair's artifacts, such as seams, do not count.
    common_changes = changes.sum(0) - changes if len(pairs) > 1 else changes
    target_effect = np.sum(changes * common_changes)
    if target_effect <= 0:
        return direction
    w, offset = pairs.latents[1], np.asarray(direction.offset)
    before, faces = render_thumbnails(generator, w), to_array(pairs.images[1])
    best_factor, best_effect, min_error = 0.0, 0.0, np.inf
    for factor in _FACTORS:
        after = render_thumbnails(generator, w + factor * offset)
        change = after - before
        if region is not None:  # Compositing removes some of a small change.
            edited = composite_aligned_faces(faces, before, after, region, parser)
            change = np.asarray(_resize(edited - faces))
        effect = np.sum(change * common_changes) / target_effect
        if effect >= 1:
            return direction * float(np.interp(1, [best_effect, effect], [best_factor, factor]))
        error = np.sum((change - changes) ** 2)
        if factor > 1 and error >= min_error:
            break
        best_factor, best_effect, min_error = factor, effect, error
    return direction * best_factor


def compute_pixel_changes(pairs: EncodedPairs) -> np.ndarray:
    """Subtract the halves of each pair, at the resolution of `render_thumbnails`."""
    positive, negative = to_array(pairs.images)
    return np.asarray(_resize(positive - negative))


def render_thumbnails(generator: Generator, w: np.ndarray) -> np.ndarray:
    batch_size = choose_batch_size(generator.config.size, len(w))
    return map_batches(_render_thumbnails, generator, batch_size)(w)


def _render_thumbnails(generator: Generator, w: jax.Array) -> jax.Array:
    return _resize(synthesize(generator, w).clip(-1, 1))


def _resize(images: jax.typing.ArrayLike) -> jax.Array:
    return resize_area(jnp.asarray(images), _RESOLUTION, _RESOLUTION)


def _make_region_masks(pairs: EncodedPairs, region: jax.Array, parser: Parser) -> np.ndarray:
    masks = [
        make_region_mask(EditSegmentation.from_images(parser, region, negative, negative, positive))
        for positive, negative in to_array(pairs.images).swapaxes(0, 1)
    ]
    return np.asarray(_resize(np.stack(masks)))
