"""The compiled training step, data-parallel over a mesh's devices."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh, PartitionSpec

from flamejax.training.tasks import Metrics, Run, StepContext, Task


class TrainState(struct.PyTreeNode):
    """The state that a training step updates."""

    step: jax.Array
    params: Any
    ema_params: Any
    optimizer_state: optax.OptState
    statistics: Any


def init_train_state(task: Task) -> TrainState:
    optimizer_state = task.optimizer.init(task.params)
    return TrainState(
        jnp.zeros((), jnp.int32), task.params, task.params, optimizer_state, task.statistics
    )


def compile_step(task: Task, mesh: Mesh, run: Run) -> Any:
    """Compile `(state, frozen_params, batch, regularize) -> (state, metrics)`, donating `state`."""
    return jax.jit(partial(_run_step, task, mesh, run), donate_argnums=0, static_argnums=3)


def _run_step(
    task: Task,
    mesh: Mesh,
    run: Run,
    state: TrainState,
    frozen_params: Any,
    batch: Any,
    regularize: bool,
) -> tuple[TrainState, Metrics]:
    keys = jax.random.split(jax.random.fold_in(jax.random.key(run.seed), state.step), run.batch)
    replicated, sharded = PartitionSpec(), PartitionSpec("data")
    gradients, metrics = jax.shard_map(
        partial(_compute_mean_gradients, task, run.accumulate, regularize),
        mesh=mesh,
        in_specs=(replicated, replicated, sharded),
        out_specs=replicated,
        check_vma=False,
    )(state.params, (frozen_params, state.step, state.statistics), (batch, keys))
    updates, optimizer_state = task.optimizer.update(gradients, state.optimizer_state, state.params)
    params = optax.apply_updates(state.params, updates)
    half_life = jnp.minimum(task.half_life, state.step / 10 if task.forget_start else jnp.inf)
    ema_rate = 1 - 0.5 ** (1 / half_life)
    # In this form, rounding cannot change the average of a frozen weight.
    ema_params = jax.tree.map(
        lambda old, new: old + ema_rate * (new - old), state.ema_params, params
    )
    statistics = task.update_statistics(state.statistics, metrics, regularize)
    return TrainState(state.step + 1, params, ema_params, optimizer_state, statistics), metrics


def _compute_mean_gradients(
    task: Task, microbatch_count: int, regularize: bool, params: Any, shared: Any, examples: Any
) -> tuple[Any, Metrics]:
    """Compute the batch's mean gradients and metrics, from each device's `examples`."""

    @partial(jax.grad, has_aux=True)
    def compute_gradients(params: Any, microbatch: Any) -> tuple[jax.Array, Metrics]:
        (frozen_params, step_index, statistics), (batch, keys) = shared, microbatch
        step = StepContext(step_index, keys, statistics, regularize)
        losses, metrics = task.loss(params, frozen_params, batch, step)
        return losses.mean(), jax.tree.map(jnp.mean, {"loss": losses, **metrics})

    def accumulate_gradients(total: Any, microbatch: Any) -> tuple[Any, Metrics]:
        gradients, metrics = compute_gradients(params, microbatch)
        return jax.tree.map(lambda a, b: a + b / microbatch_count, total, gradients), metrics

    if microbatch_count == 1:
        return jax.lax.pmean(compute_gradients(params, examples), "data")
    microbatches = jax.tree.map(lambda x: x.reshape(microbatch_count, -1, *x.shape[1:]), examples)
    total, metrics = jax.lax.scan(
        accumulate_gradients, jax.tree.map(jnp.zeros_like, params), microbatches
    )
    return jax.lax.pmean((total, jax.tree.map(jnp.mean, metrics)), "data")
