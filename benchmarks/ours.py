"""flamejax's workloads. Each takes the weights and inputs from the same function in `peers`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import flamejax
from benchmarks.race import LEARNING_RATE, Workload
from flamejax.networks.discriminator import DiscriminatorConfig, init_discriminator
from flamejax.networks.generator import GeneratorConfig, init_generator
from flamejax.training import Run
from flamejax.training.adversarial import make_generator_task
from flamejax.training.step import compile_step, init_train_state
from ports.checkpoints import convert_generator
from ports.encoders import from_composition, from_pyramid


def _make_workload(function: Any, *arrays: Any) -> Workload:
    device_arrays = jax.device_put(arrays)
    return lambda: jax.block_until_ready(function(*device_arrays))


def prepare_synthesis(dtype: str, shared: Any) -> Workload:
    prepared = flamejax.prepare(convert_generator(shared[0]))
    return _make_workload(partial(flamejax.synthesize, dtype=dtype), prepared, shared[1])


prepare_openvino = prepare_synthesis


def prepare_inversion(dtype: str, steps: int, shared: Any) -> Workload:
    @jax.jit
    def run_descent(generator: flamejax.Generator, w: jax.Array) -> jax.Array:
        prepared = flamejax.prepare(generator, gradient=True)

        def compute_loss(offset: jax.Array) -> jax.Array:
            return jnp.mean(flamejax.synthesize(prepared, w + offset, dtype=dtype) ** 2)

        return jax.lax.fori_loop(
            0, steps, lambda _, x: x - LEARNING_RATE * jax.grad(compute_loss)(x), 0 * w
        )

    return _make_workload(run_descent, convert_generator(shared[0]), shared[1])


def prepare_encoding(shared: Any) -> Workload:
    is_pyramid, tensors, images = shared
    if not is_pyramid:
        return _make_workload(flamejax.encode, from_composition(tensors, (18, 512)), images)
    options = {"encoder_type": "Encoder4Editing", "start_from_latent_avg": False}
    shapes = jax.eval_shape(lambda: init_generator(jax.random.key(0), GeneratorConfig()))
    return _make_workload(flamejax.encode, from_pyramid(tensors, options, None, shapes), images)


def prepare_directions(pairs: np.ndarray) -> Workload:
    return _make_workload(lambda *latents: flamejax.estimate_direction(*latents).vector, *pairs)


def prepare_styles(count: int, offsets: np.ndarray) -> Workload:
    manifold = flamejax.fit_style_manifold(flamejax.Direction.from_offset(offsets))
    return _make_workload(
        lambda key: flamejax.sample_styles(key, manifold, count).vector, jax.random.key(0)
    )


def prepare_training(shared: Any) -> Workload:
    generator, batch, key = convert_generator(shared[0]), {"images": shared[1]}, jax.random.key(0)
    options: Any = {"learning_rate": 0.002, "discriminator_rate": 0.002, "r1": 1, "path_length": 0}
    discriminator = init_discriminator(key, DiscriminatorConfig(generator.config.widths))
    run = Run(batch=len(shared[1]), float32=True)
    task = make_generator_task(generator, discriminator, run, half_life=10_000, **options)
    mesh = Mesh(np.array(jax.devices()[:1]), ("data",))
    train_step, replicated = compile_step(task, mesh, run), NamedSharding(mesh, PartitionSpec())
    state, frozen_params = jax.device_put(
        jax.tree.map(np.array, (init_train_state(task), task.frozen_params)), replicated
    )

    def run_workload() -> Any:
        nonlocal state
        state, metrics = jax.block_until_ready(train_step(state, frozen_params, batch, False))
        return metrics["loss"]

    return run_workload
