"""The options common to all training commands."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import tyro
from tqdm import tqdm

from flamejax.cli import command
from flamejax.data import Segmented, open_dataset
from flamejax.errors import InputError
from flamejax.files.gcs import as_path
from flamejax.training import Run, Sampler, initialize_distributed


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(Run):
    """Options common to all training."""

    data: list[str]
    """Directories or zips of images, or tfds:NAME. Each may end in :SPLIT, such as :train."""
    out: str = tyro.MISSING
    """The run directory, local or gs://. The same command resumes it. The result is OUT/model."""
    emphasise: tuple[str, ...] = ()
    """Oversample the images with a label by a factor, such as eyeglasses=4."""
    no_mirror: bool = False
    """Do not flip images horizontally."""
    distributed: bool = False
    """Train on several hosts, which JAX detects on TPU pods, Slurm and Open MPI."""
    coordinator: tuple[str, int, int] | None = None
    """Connect hosts manually: the first host's ADDRESS:PORT, the host count, and this index."""
    progress: tyro.conf.Suppress[Callable[..., None] | None] = None

    @contextmanager
    def open_run(
        self, labeled: bool = False, split: str | None = None
    ) -> Iterator[tuple[Any, Run]]:
        """Connect the hosts, open the data, and yield a sampler and a run with a progress bar."""
        self._initialize_hosts()
        factors = command.parse_named_values("--emphasise", self.emphasise)
        dataset = open_dataset(self.data, labeled or bool(factors), split)
        with self._show_progress() as run:
            yield Sampler(dataset, not self.no_mirror, factors), run

    @contextmanager
    def open_run_with_masks(self) -> Iterator[tuple[Segmented, Run]]:
        """Do the same as `open_run`, for one directory or zip of photos with masks."""
        if len(self.data) != 1 or self.emphasise or self.no_mirror:
            raise InputError("The parser takes one --data, and no --emphasise or --no-mirror.")
        self._initialize_hosts()
        with self._show_progress() as run:
            yield Segmented(self.data[0]), run

    def _initialize_hosts(self) -> None:
        if self.distributed or self.coordinator:
            # Only host 0 writes to JAX's compilation cache. With a directory for each host, the
            # others would still be compiling while host 0 waits for them.
            default_cache = str(command.get_cache_directory("compiled"))
            if jax.config.values["jax_compilation_cache_dir"] == default_cache:
                jax.config.update("jax_compilation_cache_dir", None)
            initialize_distributed(self.coordinator)

    @contextmanager
    def _show_progress(self) -> Iterator[Run]:
        bar = None

        def update_progress(completed_steps: int, steps: int, metrics: Mapping[str, float]) -> None:
            nonlocal bar
            if bar is None:
                is_disabled = jax.process_index() > 0 or None
                bar = stack.enter_context(
                    tqdm(initial=completed_steps - 1, total=steps, unit="step", disable=is_disabled)
                )
            bar.set_postfix({name: f"{x:.3f}" for name, x in metrics.items()}, refresh=False)
            bar.update()

        with ExitStack() as stack:
            yield dataclasses.replace(self, progress=update_progress)
        command.print_stderr(f"The model is in {as_path(self.out) / 'model'}.")
