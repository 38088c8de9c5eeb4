"""The generator's task: StyleGAN2's non-saturating loss, lazy R1 and path-length penalty."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from flamejax.networks.discriminator import Discriminator, discriminate
from flamejax.networks.generator import Generator, map_latents, synthesize
from flamejax.training.augment import augment
from flamejax.training.tasks import Metrics, Run, StepContext, Task, make_schedule

_REGULARIZATION_INTERVAL = 16
_PATH_LENGTH_EMA_RATE = 0.04  # StyleGAN2's is 0.01, but it updates the mean four times as often.
_TARGET_REAL_SIGN = 0.6  # ADA's target. A higher value indicates discriminator overfitting.
_MAX_AUGMENTATION = 0.8  # Above this, ADA's authors saw augmentations leak into the generator.
_AUGMENTATION_RAMP_IMAGES = 500_000  # The image count for ADA's probability to go from 0 to 1.
# The fraction of a run with color augmentation. It hides color casts, which later steps correct.
_RECOLOR_FRACTION = 0.8


def make_generator_task(
    generator: Generator,
    discriminator: Discriminator,
    run: Run,
    *,
    learning_rate: float,
    discriminator_rate: float,
    r1: float,
    path_length: float,
    half_life: float,
    head_start: int = 0,
    freeze_mapping: bool = False,
    frozen_levels: int = 0,
    augmented: bool = False,
) -> Task:
    """Build the adversarial training task. `GeneratorRecipe` documents the options.

    Both networks are updated in one step on the same generated batch. That avoids rendering a
    second batch, and allows one loss for both, in which each network's term applies `stop_gradient`
    to the other network.
    """
    config, steps, dtype = generator.config, run.length, run.dtype

    def compute_loss(
        params: Any, frozen: Generator, batch: Any, step: StepContext
    ) -> tuple[jax.Array, Metrics]:
        split_keys = jax.vmap(partial(jax.random.split, num=5 if augmented else 3), out_axes=1)
        latent_keys, noise_keys, probe_keys, *augment_keys = split_keys(step.keys)
        generator_params = _freeze_params(params["generator"], freeze_mapping, frozen_levels)
        current = frozen.replace(params=generator_params)
        weights = params["discriminator"]

        def compute_logits(weights: Any, images: jax.Array, is_real: bool = False) -> jax.Array:
            if augmented:
                probability = step.statistics["augmentation"]
                is_early = step.number < _RECOLOR_FRACTION * steps
                transform = partial(augment, probability=probability, recolor=is_early)
                images = jax.vmap(transform)(augment_keys[is_real], images)
            return discriminate(discriminator.replace(params=weights), images, dtype=dtype)

        w = jax.vmap(sample_mixed_latents, (None, 0))(current, latent_keys)
        fakes, fakes_vjp = jax.vjp(lambda w: synthesize(current, w, noise_keys, dtype=dtype), w)
        real_logits, real_vjp = jax.vjp(
            partial(compute_logits, weights, is_real=True), batch["images"]
        )
        metrics = {
            "generator": compute_generator_loss(compute_logits(stop_gradient(weights), fakes)),
            "discriminator": compute_discriminator_loss(
                real_logits, compute_logits(weights, stop_gradient(fakes))
            ),
            "real_sign": jnp.sign(real_logits),
            "path_length": jnp.zeros_like(real_logits),
        }
        losses = metrics["generator"] + metrics["discriminator"]
        if step.regularise:
            (gradients,) = real_vjp(jnp.ones_like(real_logits))
            losses += _REGULARIZATION_INTERVAL * r1 / 2 * jnp.sum(gradients**2, (1, 2, 3))
        if step.regularise and path_length:
            probes = jax.vmap(lambda key: jax.random.normal(key, fakes.shape[1:]))(probe_keys)
            (gradients,) = fakes_vjp(probes / config.size)
            metrics["path_length"] = jnp.sqrt(jnp.sum(gradients**2, 2).mean(1) + 1e-12)
            mean = step.statistics["path_length"]  # Zero until the first regularization step.
            penalty = jnp.where(mean > 0, (metrics["path_length"] - mean) ** 2, 0)
            losses += _REGULARIZATION_INTERVAL * path_length * penalty
        if augmented:
            metrics["augmentation"] = jnp.full_like(losses, step.statistics["augmentation"])
        return losses, metrics

    def update_statistics(statistics: Metrics, metrics: Metrics, regularize: bool) -> Metrics:
        mean, probability = statistics["path_length"], statistics["augmentation"]
        if regularize:
            latest = metrics["path_length"]
            mean = jnp.where(mean > 0, mean + _PATH_LENGTH_EMA_RATE * (latest - mean), latest)
        if augmented:  # A short run can reach any probability within half of its steps.
            step_size = max(run.batch / _AUGMENTATION_RAMP_IMAGES, 2 / steps)
            probability += step_size * jnp.sign(metrics["real_sign"] - _TARGET_REAL_SIGN)
        return {"path_length": mean, "augmentation": jnp.clip(probability, 0, _MAX_AUGMENTATION)}

    def render_preview(params: Any, frozen: Generator, z: jax.Array) -> jax.Array:
        current = frozen.replace(params=params["generator"])
        return synthesize(current, map_latents(current, z), dtype=dtype)[:, None]

    schedules = {
        "generator": make_schedule(learning_rate, steps, head_start),
        "discriminator": make_schedule(discriminator_rate, steps),
    }
    optimizers = {name: optax.adam(schedule, b1=0, b2=0.99) for name, schedule in schedules.items()}
    return Task(
        {"generator": generator.params, "discriminator": discriminator.params},
        compute_loss,
        optax.partition(optimizers, {name: name for name in schedules}),
        frozen_params=generator.replace(params={}),
        half_life=half_life / run.batch,
        regularise_every=_REGULARIZATION_INTERVAL,
        statistics={"path_length": jnp.zeros(()), "augmentation": jnp.zeros(())},
        update_statistics=update_statistics,
        preview=render_preview,
        examples=jax.random.normal(jax.random.key(0), (32, config.z_dim)),
    )


def _freeze_params(params: Any, freeze_mapping: bool, frozen_levels: int) -> Any:
    """Stop the gradients of the mapping network and of the coarsest levels' feature layers."""
    conv_layers = [f"conv{index}" for index in range(2 * frozen_levels - 1)]
    frozen_layers = ["const", *conv_layers] if frozen_levels else []
    synthesis = params["synthesis"]
    return {
        "mapping": stop_gradient(params["mapping"]) if freeze_mapping else params["mapping"],
        "synthesis": synthesis | {name: stop_gradient(synthesis[name]) for name in frozen_layers},
    }


def compute_generator_loss(fake_logits: jax.Array) -> jax.Array:
    """Compute the non-saturating loss."""
    return jax.nn.softplus(-fake_logits)


def compute_discriminator_loss(real_logits: jax.Array, fake_logits: jax.Array) -> jax.Array:
    return jax.nn.softplus(fake_logits) + jax.nn.softplus(-real_logits)


def sample_mixed_latents(generator: Generator, key: jax.Array) -> jax.Array:
    """Sample a latent code that, with probability 0.5, switches to another at a random layer."""
    z_key, crossover_key = jax.random.split(key)
    layer_count = generator.config.code_shape[0]
    first, second = map_latents(generator, jax.random.normal(z_key, (2, generator.config.z_dim)))
    crossover = jax.random.randint(crossover_key, (), 1, 2 * layer_count - 1)
    return jnp.where(jnp.arange(layer_count)[:, None] < crossover, first, second)
