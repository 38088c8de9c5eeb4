"""The training loop: data-parallel over every device of every host, with bit-exact resuming."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from flamejax.batching import prefetch_map
from flamejax.errors import InputError
from flamejax.training.batches import Batches
from flamejax.training.runs import RunDirectory
from flamejax.training.step import TrainState, compile_step, init_train_state
from flamejax.training.tasks import Metrics, Run, Task
from flamejax.typechecks import check_types


@check_types
def train(task: Task, batches: Batches | Callable[[int], Any], run: Run) -> Any:
    """Train a task.

    Args:
        task: The parameters, the loss and the optimizer.
        batches: From `make_image_batches`, or any pure function from a step index to a pytree of
            arrays with this host's shard of the batch. Batches are prefetched on threads.
        run: If `run.out` is set, training resumes from that directory and saves to it. It must be
            accessible to all hosts.

    Returns:
        The moving average of `task.params`, as NumPy arrays.

    Raises:
        InputError: If `run.batch` does not match the batches or the device count, the loss is not
            finite, or `run.out` is locked, holds other files or cannot be resumed with these
            settings.
    """
    batches = batches if isinstance(batches, Batches) else Batches(batches)
    state, microbatch_size = init_train_state(task), run.part
    if run.out is None:
        for next_state, _ in _iterate_checkpoints(task, batches, run, state):
            state = next_state
        return state.ema_params
    with RunDirectory(run.out, task, run, batches.settings()) as run_directory:
        state = run_directory.restore_state(state)
        for next_state, history in _iterate_checkpoints(task, batches, run, state):
            run_directory.save_checkpoint(state := next_state, history, microbatch_size)
        run_directory.save_model(state)
    return state.ema_params


def _iterate_checkpoints(
    task: Task, batches: Batches, run: Run, state: TrainState
) -> Iterator[tuple[TrainState, list[Metrics]]]:
    """Run all steps. At each checkpoint step, yield a copy of the state and the new metrics."""
    mesh = Mesh(np.array(jax.devices()), ("data",))

    def shard_tree(tree: Any, *axes: str) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.array, tree))

    def report_metrics(completed_steps: int, metrics: Metrics) -> Metrics:
        metrics = jax.device_get(metrics)
        _check_finite(metrics, completed_steps, run)
        if run.progress:
            values = {name: float(x) for name, x in metrics.items()}
            run.progress(completed_steps, run.length, values)
        return metrics

    first_step, train_step = int(state.step), compile_step(task, mesh, run)
    state, frozen_params = shard_tree((state, task.frozen_params))
    history: list[Metrics] = []
    sharded_batches = prefetch_map(
        lambda step: shard_tree(batches.draw(step), "data"), range(first_step, run.length), 8
    )
    for step, batch in enumerate(sharded_batches, first_step):
        if (sizes := {len(x) for x in jax.tree.leaves(batch)}) != {run.batch}:
            raise InputError(f"`batch` is {run.batch}, but step {step} has batch sizes {sizes}.")
        regularize = task.regularise_every > 0 and step % task.regularise_every == 0
        state, metrics = train_step(state, frozen_params, batch, regularize)
        if history:  # Fetch the previous step's metrics while the devices run this step.
            history[-1] = report_metrics(step, history[-1])
        history.append(metrics)
        if (step + 1) % run.save_every == 0 or step + 1 == run.length:
            history[-1] = report_metrics(step + 1, metrics)
            host_state = jax.tree.map(np.array, state)
            _check_finite(host_state, step + 1, run)
            yield host_state, history
            history = []


def _check_finite(tree: Any, step: int, run: Run) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        resume_hint = ", and `accept_changes=True` to resume from the last finite checkpoint"
        raise InputError(
            f"The loss is not finite at step {step}. "
            f"Run again with a lower `learning_rate`{resume_hint if run.out else ''}."
        )
