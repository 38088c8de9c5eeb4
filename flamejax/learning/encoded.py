"""Image pairs with their latent codes."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from flamejax.batching import choose_batch_size, split_batches
from flamejax.errors import InputError
from flamejax.fitting.latents import (
    PARSER_RESOLUTION,
    fit_latents,
    get_default_steps,
    get_fit_resolution,
)
from flamejax.imaging.photos import to_array, to_image
from flamejax.latent.directions import Direction, Layers, choose_pairs, estimate_direction
from flamejax.learning.pairs.images import Pair
from flamejax.model import Model
from flamejax.networks.checks import require_images

_MAX_BATCH_SIZE = 16


@dataclasses.dataclass(frozen=True)
class EncodedPairs:
    """On the first axis of both arrays, 0 is the positive half and 1 the negative half."""

    latents: np.ndarray
    """`(2, pairs, layers, dim)`."""
    images: np.ndarray
    """`(2, pairs, size, size, 3)`, uint8."""

    def __len__(self) -> int:
        return self.latents.shape[1]

    def __getitem__(self, index: np.ndarray | slice) -> "EncodedPairs":
        return EncodedPairs(self.latents[:, index], self.images[:, index])


def encode_pairs(model: Model, pairs: Iterable[Pair]) -> EncodedPairs:
    """Encode pairs in batches.

    Without an encoder, both halves get the negative half's latent code, for `refine_pairs` to
    separate. Independent inversions would also differ in everything else.
    """
    resolution = model.generator.config.size if model.encoder is None else PARSER_RESOLUTION
    batch_size, size = choose_batch_size(resolution, _MAX_BATCH_SIZE), get_fit_resolution(model)
    latents, images = [], []
    for batch in split_batches(map(_require_pair, pairs), batch_size):
        halves = list(map(np.stack, zip(*batch, strict=True)))
        if model.encoder is None:
            w = fit_latents(model, halves[1], get_default_steps(model), batch_size=batch_size)
            latents.append([w, w])
        else:
            latents.append([fit_latents(model, x, 0, batch_size=batch_size) for x in halves])
        images += [[to_image(x).convert("RGB").resize((size, size)) for x in y] for y in batch]
    if not latents:
        raise InputError("There are no pairs to learn from. Pass more photos.")
    return EncodedPairs(np.concatenate(latents, 1), np.array(images).swapaxes(0, 1))


def refine_pairs(model: Model, pairs: EncodedPairs, steps: int) -> EncodedPairs:
    """Invert the images for `steps`, because an encoder omits small details such as lipstick."""
    halves = zip(to_array(pairs.images), pairs.latents, strict=True)
    latents = [fit_latents(model, images, steps, start=w) for images, w in halves]
    return EncodedPairs(np.stack(latents), pairs.images)


def estimate_from_best_pairs(
    latents: np.ndarray, layers: Layers, pair_count: int
) -> tuple[Direction, np.ndarray]:
    """Return the direction of the `pair_count` pairs that agree best, and their indices."""
    indices = np.asarray(choose_pairs(latents[0], latents[1], layers, pair_count))
    direction = estimate_direction(latents[0, indices], latents[1, indices], layers)
    if direction.scale == 0:
        raise InputError("The two halves of every pair are the same, so there is nothing to learn.")
    return direction, indices


def _require_pair(pair: Pair) -> Pair:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError("Each of `pairs` must be two aligned images. For photos, use photo_pairs.")
    positive, negative = (np.asarray(require_images("pairs", image)) for image in pair)
    return positive, negative
