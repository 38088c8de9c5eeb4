"""The loop's inputs: a `Task` defines the optimization, and a `Run` its length and output."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from flamejax.errors import InputError, require_between
from flamejax.training.distributed import has_bfloat16

Metrics = dict[str, jax.Array]
DEFAULT_STEPS = 10_000
SHORT_HALF_LIFE = 50  # In steps. It smooths the weights in non-adversarial training.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """Options common to all training."""

    out: str | Path | None = None
    """The run directory, local or gs://, to save to and resume from. By default nothing is
    written."""
    steps: int | None = None
    """By default 10,000. When fine-tuning a generator, the default depends on the dataset size."""
    batch: int = 32
    """The batch size, over all devices."""
    accumulate: int = 1
    """Split each device's shard of a batch into this many microbatches, which reduces memory
    use."""
    seed: int = 0
    float32: bool = False
    """Keep generators in float32 on devices that would run them in bfloat16."""
    save_every: int = 500
    """Steps between checkpoints."""
    keep: int | None = None
    """The maximum number of checkpoints. By default the run's previous value, or 3 for a new
    run."""
    accept_changes: bool = False
    """Resume even if the data or the options have changed."""
    progress: Callable[[int, int, Mapping[str, float]], None] | None = None
    """Called with the completed steps, the total steps, and the latest step's metrics."""

    def __post_init__(self) -> None:
        require_between(1, 999_999_999, steps=self.length, save_every=self.save_every)
        require_between(1, 999_999_999, keep=() if self.keep is None else self.keep)
        require_between(1, 65_536, batch=self.batch, accumulate=self.accumulate)
        require_between(0, 2**32 - 1, seed=self.seed)

    @property
    def length(self) -> int:
        """`steps`, or its default."""
        return DEFAULT_STEPS if self.steps is None else self.steps

    @property
    def part(self) -> int:
        """The microbatch size: the number of images that a device processes at once."""
        device_count = jax.device_count()
        if self.batch % (device_count * self.accumulate):
            raise InputError(
                f"`batch` must be a multiple of {device_count * self.accumulate}: the number of "
                f"devices, {device_count}, times `accumulate`."
            )
        return self.batch // (device_count * self.accumulate)

    @property
    def dtype(self) -> jax.typing.DTypeLike:
        """The dtype of the generator's and the discriminator's activations."""
        use_bfloat16 = not self.float32 and all(map(has_bfloat16, jax.local_devices()))
        return jnp.bfloat16 if use_bfloat16 else jnp.float32


class StepContext(struct.PyTreeNode):
    """The per-step arguments of a loss function."""

    number: jax.Array
    """The step index, from 0."""
    keys: jax.Array
    """A random key for each example, so that results do not depend on how the batch is sharded."""
    statistics: Any
    """The task's running statistics after the previous step."""
    regularise: bool = struct.field(pytree_node=False)
    """True on every `Task.regularise_every`th step. Each value is compiled separately."""


@dataclasses.dataclass(frozen=True)
class Task:
    """The parameters, the loss and the optimizer that `train` runs."""

    params: Any
    """The initial values of the pytree that the optimizer updates."""
    loss: Callable[[Any, Any, Any, StepContext], tuple[jax.Array, Metrics]]
    """`(params, frozen_params, batch, step) -> (losses, metrics)`, with a value for each
    example."""
    optimizer: optax.GradientTransformation
    frozen_params: Any = None
    """Arrays that the loss needs and that are not updated."""
    half_life: float = 0
    """The half-life of the weights' moving average, in steps. Training returns that average."""
    forget_start: bool = True
    """Limit the half-life to a tenth of the completed steps, so the initial weights decay
    quickly."""
    regularise_every: int = 0
    """The interval of lazy regularization, in steps: see `StepContext.regularise`."""
    statistics: Any = None
    """The initial values of a pytree that `update_statistics` updates, without gradients."""
    update_statistics: Callable[[Any, Metrics, bool], Any] = (
        lambda statistics, metrics, regularize: statistics
    )
    """`(statistics, metrics, regularize) -> statistics`. The metrics are batch means."""
    save: Callable[[Path, Any], None] | None = None
    """`(directory, params)` writes a new model directory, for each checkpoint and at the end."""
    preview: Callable[[Any, Any, Any], jax.Array] | None = None
    """`(params, frozen_params, examples) -> (count, rows, size, size, 3)` for the sample grid."""
    examples: Any = None
    """Arrays with a leading batch axis, which are passed to `preview` in microbatches."""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Other JSON values that affect the result. A run resumes only if they are unchanged."""


def make_schedule(peak: float, steps: int, wait: int = 0) -> optax.Schedule:
    """Build a learning rate schedule with a linear warmup, a plateau and a linear decay.

    After `wait`, the warmup takes 10% of the steps, up to 100, and the decay takes the last 30%.

    Args:
        peak: The learning rate on the plateau.
        steps: The total number of steps.
        wait: The number of initial steps with a learning rate of 0.

    Returns:
        A function from a step index to its learning rate.
    """
    warmup_steps, decay_steps = min(100, (steps - wait) / 10), 0.3 * (steps - wait)

    def compute_rate(step: Any) -> jax.Array:
        warmup, decay = (step + 1 - wait) / warmup_steps, (steps - step) / decay_steps
        return peak * jnp.clip(jnp.minimum(warmup, decay), 0, 1)

    return compute_rate


def adam(peak: float, steps: int) -> optax.GradientTransformation:
    """Build Adam, with gradients clipped to a global norm of 1 and the rates of `make_schedule`.

    Args:
        peak: The peak learning rate.
        steps: The total number of steps.

    Returns:
        The optimizer.

    Raises:
        InputError: If `peak` is outside [0, 1].
    """
    require_between(0, 1, learning_rate=peak)
    return optax.chain(
        optax.clip_by_global_norm(1), optax.adam(make_schedule(peak, steps), b2=0.99)
    )
