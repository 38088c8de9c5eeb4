"""Refine a direction so that the generator's own images change only inside its region.

The SVD's direction also carries whatever correlates with its attribute: glasses come with other
hair, age and sex. In a photo the compositor discards that, so its output is the target here.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy

from flamejax.batching import choose_batch_size, map_batches
from flamejax.compositing.blend import composite_aligned_faces
from flamejax.compositing.regions import covers_head
from flamejax.errors import InputError, require_between
from flamejax.files.models import load
from flamejax.files.networks import load_parser
from flamejax.imaging.filters import compute_absolute_difference
from flamejax.latent.directions import Direction, stack_directions
from flamejax.latent.inversion import compute_latent_std
from flamejax.latent.losses import feature_distance
from flamejax.learning.pairs.generated import sample_latents
from flamejax.model import Model
from flamejax.networks.discriminator import Discriminator
from flamejax.networks.generator import (
    Generator,
    PreparedGenerator,
    feature_maps,
    prepare,
    synthesize,
)
from flamejax.networks.parser import Parser
from flamejax.networks.resample import resize_area
from flamejax.typechecks import check_types

LOCALIZATION_STEPS = 100
_FEATURE_MODEL = "faces-128"  # Its discriminator gives the perceptual loss, for any generator.
_BATCH_SIZE, _STEPS_PER_FACE, _MAX_FACES = 4, 2, 256
_LEARNING_RATE = 0.1  # In standard deviations of W.
_FULL_CHANGE = 0.125  # The mean absolute change in pixels at which an area counts as edited.
_ANCHOR_LAYER, _ANCHOR_WEIGHT = 4, 0.06  # This layer's output is 16 x 16.
_COLOR_SIGMA = 7  # In pixels of the discriminator's input.
_OPTIMIZER = optax.scale_by_adam(b1=0.8, b2=0.99)


@check_types
def localize_direction(
    model: Model,
    direction: Direction,
    steps: int = LOCALIZATION_STEPS,
    *,
    keep_color: bool = False,
    seed: int = 0,
    parser: Parser | None = None,
) -> Direction:
    """Optimize a direction to keep its effect inside its region, and to have none outside.

    The target for a generated face is its unedited image with the edit composited into it.

    Args:
        model: A face model.
        direction: An edit at the strength at which it will be used, or a batch of styles.
        steps: Adam steps for each direction, each on four generated faces.
        keep_color: Also remove smooth changes of color and light inside the region.
        seed: Selects the faces.
        parser: Segments the region. By default, the bundled one.

    Returns:
        A direction with the same layers and region. One whose region is the whole head, or that
        has none, is returned as it is.

    Raises:
        InputError: If `steps` is negative, or `direction` does not have the generator's shape.
    """
    require_between(0, 100_000, steps=steps)
    generator, region = model.generator, direction.region
    if direction.vector.shape[-2:] != generator.config.code_shape:
        raise InputError(f"`direction` has shape {direction.vector.shape}, unlike this model's.")
    if direction.vector.ndim > 2:
        return stack_directions(
            localize_direction(
                model,
                style,
                steps,
                keep_color=keep_color,
                seed=seed,
                parser=parser,
            )
            for style in direction
        )
    if not steps or not can_localize(model, direction):
        return direction

    discriminator, rng = load(_FEATURE_MODEL).discriminator, np.random.default_rng(seed)
    assert discriminator is not None and region is not None
    w = sample_latents(generator, rng, min(max(steps // _STEPS_PER_FACE, _BATCH_SIZE), _MAX_FACES))
    batch_size = choose_batch_size(generator.config.size, len(w))
    render = map_batches(_render_clipped, (generator, discriminator), batch_size)
    offset = direction.offset
    before, after = render(w), render(w + np.asarray(offset)[None])
    targets = composite_aligned_faces(before, before, after, region, parser or load_parser())
    if keep_color:
        targets -= scipy.ndimage.gaussian_filter(targets - before, _COLOR_SIGMA, axes=(1, 2))

    networks = prepare(generator, gradient=True), discriminator
    state, peak_rate = _OPTIMIZER.init(offset), _LEARNING_RATE * compute_latent_std(generator)
    for step in range(steps):
        rows = rng.choice(len(w), _BATCH_SIZE, replace=False)
        rates = direction.mask * peak_rate * min(1, 2 - 2 * step / steps)
        offset, state = _update(
            networks, offset, state, rates, direction.offset, w[rows], before[rows], targets[rows]
        )
    return Direction.from_offset(offset).replace(region=region)


def can_localize(model: Model, direction: Direction) -> bool:
    """Whether `direction` has a region in a face that is smaller than the head."""
    region = direction.region
    return model.domain == "faces" and region is not None and not covers_head(region)


def _render(
    networks: tuple[Generator | PreparedGenerator, Discriminator], w: jax.Array
) -> jax.Array:
    generator, discriminator = networks
    return resize_area(synthesize(generator, w), *[discriminator.config.size] * 2)


def _render_clipped(networks: tuple[Generator, Discriminator], w: jax.Array) -> jax.Array:
    return _render(networks, w).clip(-1, 1)


@jax.jit
def _update(
    networks: tuple[PreparedGenerator, Discriminator],
    offset: jax.Array,
    state: optax.OptState,
    rates: jax.Array,
    initial_offset: jax.Array,
    w: jax.Array,
    before: jax.Array,
    targets: jax.Array,
) -> tuple[jax.Array, optax.OptState]:
    """Take one step in plain W+, whose axes outside the span of real faces give local changes."""
    generator, discriminator = networks
    layer = min(_ANCHOR_LAYER, len(offset) - 2)
    source, anchor = (feature_maps(generator, x, layer) for x in (w, w + initial_offset[None]))
    change = compute_absolute_difference(targets, before)
    edited = jnp.minimum(resize_area(change, *anchor.shape[1:3]) / _FULL_CHANGE, 1)
    anchor_weights = edited / (edited.mean() * jnp.mean((anchor - source) ** 2) + 1e-9)

    def compute_loss(offset: jax.Array) -> jax.Array:
        images = _render(networks, w + offset[None])
        loss = jnp.sqrt((images - targets) ** 2 + 1e-3).mean()
        loss += feature_distance(discriminator, images, targets).mean()
        # Without this term, omitting thin frames costs less than misplacing them by a pixel.
        drift = (feature_maps(generator, w + offset[None], layer) - anchor) ** 2
        return loss + _ANCHOR_WEIGHT * jnp.mean(anchor_weights * drift)

    updates, state = _OPTIMIZER.update(jax.grad(compute_loss)(offset), state)
    return offset - rates * updates, state
