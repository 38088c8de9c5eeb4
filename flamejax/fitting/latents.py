"""Encode aligned images and refine their latent codes, with the defaults that suit a model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from flamejax.batching import choose_batch_size, map_batches
from flamejax.latent.encoding import encode_for
from flamejax.latent.inversion import INVERSION_STEPS, MAX_LOSS_RESOLUTION, invert
from flamejax.latent.losses import feature_distance, image_distance
from flamejax.model import Model
from flamejax.networks.discriminator import Discriminator

PARSER_RESOLUTION = 128
# From this resolution a step takes a CPU about a second, and 6 steps edit as well as 30.
_LARGE_RESOLUTION, _LARGE_MODEL_STEPS = 256, 6
_FEATURE_LOSS_OPTIONS = {"pull": 0.3, "offsets": 3.0, "learning_rate": 0.08}
# Without an encoder, inversion starts at the mean latent code, which is a poor estimate.
_SEARCH_STEPS, _SEARCH_LATENT_PENALTY, _SEARCH_LEARNING_RATE = 500, 0.001, 0.1
_W_SPACE_OPTIMIZER = optax.chain(
    optax.stateless_with_tree_map(lambda g, _: jnp.broadcast_to(g.mean(1, keepdims=True), g.shape)),
    optax.adam(_SEARCH_LEARNING_RATE, b1=0.8, b2=0.99),
)


def get_fit_resolution(model: Model) -> int:
    """Return the resolution for an aligned image that is both inverted and segmented."""
    return max(PARSER_RESOLUTION, _get_loss_resolution(model))


def get_encoder_resolution(model: Model) -> int:
    """Return the resolution at which `model` reads a photo."""
    return _get_loss_resolution(model) if model.encoder is None else model.encoder.config.size


def get_default_steps(model: Model) -> int:
    """Return the default number of inversion steps."""
    if model.encoder is None:
        return _SEARCH_STEPS
    is_large = model.generator.config.size >= _LARGE_RESOLUTION
    return _LARGE_MODEL_STEPS if is_large else INVERSION_STEPS


def get_default_distance(model: Model) -> Partial:
    """Return the default inversion loss."""
    if _uses_feature_loss(model):
        return Partial(_add_feature_distance, model.discriminator)
    return Partial(image_distance)


def fit_latents(
    model: Model,
    images: np.ndarray,
    steps: int,
    distance: Partial | None = None,
    batch_size: int | None = None,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Invert aligned `images` `(count, size, size, 3)` for `steps`, from `start` or the encoder."""
    batch_size = batch_size or choose_batch_size(model.generator.config.size, len(images))
    networks = model.generator, model.encoder
    w = map_batches(_encode, networks, batch_size)(images) if start is None else start
    if not steps:
        return w
    shared = model.generator, distance or get_default_distance(model), steps
    if model.encoder is None and start is None:
        return map_batches(_search_from_mean, shared, batch_size)(images, w)
    options = _FEATURE_LOSS_OPTIONS if _uses_feature_loss(model) and model.encoder else {}
    return map_batches(_refine, (*shared, options), batch_size)(images, w)


def _get_loss_resolution(model: Model) -> int:
    return min(model.generator.config.size, MAX_LOSS_RESOLUTION)


def _uses_feature_loss(model: Model) -> bool:
    """A large discriminator would double the time of a step."""
    discriminator, resolution = model.discriminator, model.generator.config.size
    return discriminator is not None and discriminator.config.size == resolution < _LARGE_RESOLUTION


def _add_feature_distance(
    network: Discriminator, images: jax.Array, targets: jax.Array
) -> jax.Array:
    return image_distance(images, targets) + feature_distance(network, images, targets)


def _encode(networks: Any, images: jax.Array) -> jax.Array:
    generator, encoder = networks
    return encode_for(generator, encoder, images)


def _refine(shared: Any, images: jax.Array, w: jax.Array) -> jax.Array:
    generator, distance, steps, options = shared
    return invert(generator, images, w, steps, distance=distance, **options)


def _search_from_mean(shared: Any, images: jax.Array, w: jax.Array) -> jax.Array:
    """Invert in W first and then in W+, which avoids most of the local minima of W+."""
    generator, distance, steps = shared
    search = partial(invert, generator, images, pull=_SEARCH_LATENT_PENALTY, distance=distance)
    w = search(w, steps // 3, optimiser=_W_SPACE_OPTIMIZER)
    return search(w, steps - steps // 3, learning_rate=_SEARCH_LEARNING_RATE)
