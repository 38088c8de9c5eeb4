"""Optimize latent codes, and then the generator's weights, to reconstruct given images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.latent.losses import image_distance
from flamejax.networks import checks
from flamejax.networks.generator import Generator, map_latents, prepare, synthesize
from flamejax.networks.resample import resize_area
from flamejax.networks.sharding import map_batch_axes, on_any_mesh
from flamejax.typechecks import check_types

INVERSION_STEPS = 30
MAX_LOSS_RESOLUTION = 256  # Larger images are downscaled. Compositing restores finer detail.
_SATURATION_TOLERANCE = 0.005  # A pixel this close to -1 or 1 may have been clipped.
# Tuned on photos, with the bundled model.
_LATENT_LEARNING_RATE, _WEIGHT_LEARNING_RATE = 0.06, 0.005
_DELTA_STEP_RATIO = 0.5  # The per-layer deltas' step size, relative to the shared shift's.

Distance = Callable[[jax.Array, jax.Array], jax.Array]
"""A loss between rendered images and their targets, both `(n, size, size, 3)`."""


@check_types
def invert(
    generator: Generator,
    images: ArrayLike,
    w: ArrayLike,
    steps: ArrayLike = INVERSION_STEPS,
    *,
    pull: ArrayLike = 0.1,
    offsets: ArrayLike | None = None,
    learning_rate: ArrayLike | None = None,
    distance: Distance = image_distance,
    optimiser: optax.GradientTransformation | None = None,
) -> jax.Array:
    """Optimize W+ latent codes, usually the encoder's, to reconstruct `images` (GAN inversion).

    The whole batch runs in one compiled loop. No image affects another's latent code, unless
    `optimiser` couples them, as L-BFGS and clipping by a global norm do.

    Args:
        generator: The generator.
        images: Aligned square images `(..., size, size, 3)` of any resolution.
        w: The initial latent codes, `(..., layers, dim)`.
        steps: The number of optimizer steps. Changing it does not recompile.
        pull: Weight of the L2 penalty on the distance from `w`. Lower values reduce the
            reconstruction error and reduce editability.
        offsets: Weight of the L2 penalty on per-layer deltas, which keeps the result near W, as in
            e4e. `pull` then penalizes one shift that all layers share. By default, layers are
            optimized independently.
        learning_rate: The default optimizer's learning rate, in standard deviations of W.
        distance: Any function of rendered images and their targets, both `(n, size, size, 3)` at
            up to 256 px. It may return a scalar, `(n,)` or an unreduced `(n, ...)`. Bind large
            weights as `jax.tree_util.Partial(lpips, vgg)`, so they are not compiled as constants.
        optimiser: Any Optax optimizer, instead of Adam. Its updates are in standard deviations
            of W.

    Returns:
        Latent codes with the shape of `w`, `(..., layers, dim)`.

    Raises:
        InputError: If `images` and `w` do not match the generator or have different leading axes,
            an argument is not finite, `steps` is not a non-negative integer, both `learning_rate`
            and `optimiser` are given, or `distance` returns another shape.
    """
    images, w, distance = _validate_arguments(generator, images, w, steps, distance)
    rate = _resolve_learning_rate(learning_rate, optimiser, _LATENT_LEARNING_RATE)
    checks.require_finite(pull=pull, offsets=0 if offsets is None else offsets)
    return _optimize_latents(generator, images, w, steps, pull, offsets, rate, distance, optimiser)


@partial(jax.jit, static_argnames="optimizer")
@on_any_mesh
def _optimize_latents(
    generator: Generator,
    images: jax.Array,
    w: jax.Array,
    steps: jax.Array,
    latent_penalty: jax.Array,
    delta_penalty: jax.Array | None,
    learning_rate: jax.Array,
    distance: Distance,
    optimizer: optax.GradientTransformation | None,
) -> jax.Array:
    prepared, latent_std = prepare(generator, gradient=True), compute_latent_std(generator)

    def optimize_batch(images: jax.Array, initial: jax.Array) -> jax.Array:
        reconstruction_loss = _make_reconstruction_loss(images, generator.config.size, distance)

        def decode_params(params: jax.Array) -> tuple[jax.Array, jax.Array]:
            """Return the latents and their penalty. With `delta_penalty`, row 0 is the shift."""
            if delta_penalty is None:
                return initial + latent_std * params, latent_penalty * jnp.mean(params**2, (1, 2))
            shift, deltas = params[:, :1], _DELTA_STEP_RATIO * params[:, 1:]
            penalty = latent_penalty * jnp.mean(shift**2, (1, 2))
            penalty += delta_penalty * jnp.mean(deltas**2, (1, 2))
            return initial + latent_std * (shift + deltas), penalty

        def compute_loss(params: jax.Array) -> jax.Array:
            latents, penalty = decode_params(params)
            return jnp.sum(reconstruction_loss(synthesize(prepared, latents)) + penalty)

        rows = initial if delta_penalty is None else jnp.hstack([initial[:, :1], initial])
        zeros, solver = jnp.zeros_like(rows), optimizer or _make_adam(learning_rate, steps)
        return decode_params(_minimize_loss(compute_loss, zeros, steps, solver))[0]

    return map_batch_axes(optimize_batch, w.shape[:-2], images, w)


@check_types
def tune(
    generator: Generator,
    images: ArrayLike,
    w: ArrayLike,
    steps: ArrayLike = 100,
    *,
    learning_rate: ArrayLike | None = None,
    distance: Distance = image_distance,
    optimiser: optax.GradientTransformation | None = None,
) -> Generator:
    """Fine-tune the generator so that `w` reconstructs one person (PTI, Roich et al. 2021).

    Only the synthesis network changes, so directions remain valid.

    Args:
        generator: The generator.
        images: Aligned square images `(..., size, size, 3)` of any resolution.
        w: Their fixed latent codes (the pivots), `(..., layers, dim)`.
        steps: The number of optimizer steps.
        learning_rate: The default optimizer's learning rate, in the units of the weights.
        distance: As for `invert`.
        optimiser: Any Optax optimizer, instead of Adam. Its updates apply directly to the weights.

    Returns:
        The tuned generator.

    Raises:
        InputError: If `images` is empty, or as for `invert`.
    """
    images, w, distance = _validate_arguments(generator, images, w, steps, distance)
    if not w.size:
        raise InputError(f"Tuning needs an image, but `images` has shape {images.shape}.")
    rate = _resolve_learning_rate(learning_rate, optimiser, _WEIGHT_LEARNING_RATE)
    return _tune_generator(generator, images, w, steps, rate, distance, optimiser)


@partial(jax.jit, static_argnames="optimizer")
@partial(on_any_mesh, batched=False)
def _tune_generator(
    generator: Generator,
    images: jax.Array,
    w: jax.Array,
    steps: jax.Array,
    learning_rate: jax.Array,
    distance: Distance,
    optimizer: optax.GradientTransformation | None,
) -> Generator:
    images = images.reshape(-1, *images.shape[-3:])
    reconstruction_loss = _make_reconstruction_loss(images, generator.config.size, distance)
    pivots, initial = w.reshape(-1, *w.shape[-2:]), generator.params["synthesis"]

    def replace_synthesis(synthesis: Any) -> Generator:
        return generator.replace(params=generator.params | {"synthesis": synthesis})

    def compute_loss(synthesis: Any) -> jax.Array:
        return reconstruction_loss(synthesize(replace_synthesis(synthesis), pivots)).mean()

    optimizer = optimizer or _make_adam(learning_rate, steps)
    return replace_synthesis(_minimize_loss(compute_loss, initial, steps, optimizer))


def compute_latent_std(generator: Generator) -> jax.Array:
    """Estimate the standard deviation of W from the basis vectors of Z, without a random key."""
    config = generator.config
    label = jnp.arange(config.z_dim) % config.classes if config.classes else None
    return jnp.sqrt(map_latents(generator, jnp.eye(config.z_dim), label=label)[:, 0].var(0).mean())


def _validate_arguments(
    generator: Generator, images: ArrayLike, w: ArrayLike, steps: ArrayLike, distance: Distance
) -> tuple[jax.Array, jax.Array, Distance]:
    """Check the arguments of `invert` and `tune`, and wrap `distance` as a pytree for `jit`."""
    images = checks.require_images("images", images, generator.config.channels)
    w = checks.require_latents("w", w, generator.config.code_shape)
    if images.shape[:-3] != w.shape[:-2]:
        raise InputError(f"`images` {images.shape} and `w` {w.shape} must share leading axes.")
    checks.require_finite(images=images, w=w)
    checks.require_count("steps", steps)
    return images, w, Partial(distance) if jax.tree_util.all_leaves([distance]) else distance


def _resolve_learning_rate(
    learning_rate: ArrayLike | None, optimizer: Any, default: float
) -> ArrayLike:
    if learning_rate is None:
        return default
    if optimizer is not None:
        raise InputError("`optimiser` sets its own rate, so `learning_rate` must be omitted.")
    checks.require_finite(learning_rate=learning_rate)
    return learning_rate


def _make_reconstruction_loss(
    images: jax.Array, resolution: int, distance: Distance
) -> Callable[[jax.Array], jax.Array]:
    """Make a function from a batch of renderings to their losses `(n,)` against `images`."""
    resolution = min(resolution, MAX_LOSS_RESOLUTION)
    targets = resize_area(images, resolution, resolution)

    def compute_losses(rendered: jax.Array) -> jax.Array:
        rendered = resize_area(rendered, resolution, resolution)
        # The generator's output can exceed [-1, 1], which is no error where the target is clipped.
        is_clipped = jnp.abs(jnp.abs(targets) - 1) < _SATURATION_TOLERANCE
        rendered = jnp.where(is_clipped & (rendered * targets > 1), targets, rendered)
        losses = distance(rendered, targets)
        if not losses.ndim:  # A batch mean would make each image's weight depend on the batch size.
            losses = jax.vmap(distance)(rendered[:, None], targets[:, None])
        if len(losses) != len(targets):
            raise InputError(f"`distance` must return a scalar or (n, ...), not {losses.shape}.")
        return losses.reshape(len(targets), -1).mean(1)

    return compute_losses


def _make_adam(learning_rate: ArrayLike, steps: ArrayLike) -> optax.GradientTransformation:
    """Make Adam with a three-step warmup and a linear decay to zero over the last half."""

    def compute_rate(step: Any) -> jax.Array:
        return jnp.minimum(jnp.minimum((step + 1) / 3, 2 - 2 * step / steps), 1) * learning_rate

    return optax.adam(compute_rate, b1=0.8, b2=0.99)


def _minimize_loss(
    loss_fn: Callable, initial: Any, steps: ArrayLike, optimizer: optax.GradientTransformation
) -> Any:
    update = optax.with_extra_args_support(optimizer).update  # Line searches need the loss.

    def run_step(_: jax.Array, carry: tuple[Any, optax.OptState]) -> tuple[Any, optax.OptState]:
        params, state = carry
        value, grad = jax.value_and_grad(loss_fn)(params)
        updates, state = update(grad, state, params, value=value, grad=grad, value_fn=loss_fn)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, steps, run_step, (initial, optimizer.init(initial)))[0]
