"""The run directory: settings, checkpoints, metrics, sample grids and the final model."""

import contextlib
import csv
import io
import json
import logging
import re
import uuid
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import jax
import numpy as np
from jax.experimental import multihost_utils

from flamejax.batching import split_batches
from flamejax.errors import InputError
from flamejax.files.arrays import flatten_tree, restore_tree, save_arrays
from flamejax.files.atomic import (
    TEMPORARY_PREFIX,
    list_contents,
    require_empty_directory,
    write_atomically,
)
from flamejax.files.checkpoints import read_config, write_config
from flamejax.files.gcs import as_path, is_gcs_path, list_directory, remove_path
from flamejax.files.images import write_image
from flamejax.files.migrations import is_v1_checkpoint, load_state_arrays, migrate_run_settings
from flamejax.imaging.grid import make_image_grid
from flamejax.imaging.photos import to_image
from flamejax.training.step import TrainState
from flamejax.training.tasks import Metrics, Run, Task

VERSION = 2
_DEFAULT_MAX_CHECKPOINTS = 3
_LOCK_NAME = ".lock"
_CHECKPOINT_PATTERN = re.compile(r"checkpoint-\d{9}")
_log = logging.getLogger(__name__)


class _StoredState(NamedTuple):
    """The fields of `TrainState` in order, under the keys that they have in a checkpoint."""

    step: Any
    params: Any
    average: Any
    optimiser: Any
    statistics: Any


class RunDirectory(contextlib.ExitStack):
    """A run's directory, locked while it is open. All hosts read it, and only host 0 writes."""

    def __init__(
        self, path: str | Path, task: Task, run: Run, data_settings: dict[str, Any]
    ) -> None:
        super().__init__()
        self._path, self._task, self._run = as_path(path), task, run
        settings = {**task.settings, "batch": run.batch, "seed": run.seed, "float32": run.float32}
        self._settings = _to_json(settings | data_settings)
        self._is_writer = jax.process_index() == 0
        self._lock_token = uuid.uuid4().hex
        self._max_checkpoints = _DEFAULT_MAX_CHECKPOINTS
        self._metrics_csv = ""

    def __enter__(self) -> Self:
        """Lock the directory. The operating system releases the lock if the process is killed.

        GCS has no file locks, so `save_checkpoint` compares a token instead.
        """
        names = {x.name for x in list_contents(self._path) if not x.name.startswith(".")}
        if "config.json" in names:
            read_config(self._path, "training", VERSION)
        elif names:
            require_empty_directory(self._path)
        if self._is_writer and not is_gcs_path(self._path):
            self._path.mkdir(parents=True, exist_ok=True)
            try:
                self.enter_context(filelock.FileLock(self._path / _LOCK_NAME, timeout=0))
            except filelock.Timeout:
                raise self._make_lock_error() from None
        return self

    def restore_state(self, initial: TrainState) -> TrainState:
        """Return the latest checkpoint's state or `initial`. Write nothing if validation fails."""
        steps, state, stored_config = self._run.length, initial, {}
        for latest in list_checkpoints(self._path)[-1:]:
            stored_config = _to_json(read_config(self._path, "training", VERSION))
            is_finished = latest.name == _format_checkpoint_name(steps)
            self._check_settings(stored_config, is_finished)
            # A statistic that is missing from an older checkpoint keeps its initial value.
            arrays = flatten_tree({"statistics": initial.statistics}) | load_state_arrays(latest)
            state = TrainState(*restore_tree(arrays, _StoredState(*vars(initial).values()), latest))
        last_step = int(state.step)
        if last_step > steps:
            raise InputError(f"{self._path} has trained for {last_step} steps, more than `steps`.")
        if last_step < steps and not _is_incomplete_upload(self._path / "model"):
            require_empty_directory(self._path / "model")
        stored_keep = stored_config.get("keep", _DEFAULT_MAX_CHECKPOINTS)
        self._max_checkpoints = self._run.keep or stored_keep
        multihost_utils.sync_global_devices("run directory read")
        if last_step:
            _log.info("%s has trained for %d of %d steps already.", self._path, last_step, steps)
        if self._is_writer:
            if is_gcs_path(self._path):
                (self._path / _LOCK_NAME).write_text(self._lock_token)
            self._remove_incomplete_files()
            config = {"keep": self._max_checkpoints, "settings": self._settings}
            write_config(self._path, "training", VERSION, config)
        return state

    def save_checkpoint(
        self, state: TrainState, history: list[Metrics], microbatch_size: int
    ) -> None:
        """Write metrics, samples and then the checkpoint, so a run killed earlier repeats them."""
        if not self._is_writer:
            return
        if is_gcs_path(self._path) and (self._path / _LOCK_NAME).read_text() != self._lock_token:
            raise self._make_lock_error()
        step = int(state.step)
        self._append_metrics(step - len(history), history)
        self._write_samples(state, microbatch_size)
        with write_atomically(self._path / _format_checkpoint_name(step)) as temporary_path:
            if self._task.save:
                self._task.save(temporary_path, state.ema_params)
            else:
                write_config(temporary_path, "checkpoint", VERSION, {})
            save_arrays(temporary_path / "state", _StoredState(*vars(state).values()))
        for checkpoint in list_checkpoints(self._path)[: -self._max_checkpoints]:
            remove_path(checkpoint)

    def save_model(self, state: TrainState) -> None:
        if self._is_writer and self._task.save and not list_contents(self._path / "model"):
            with write_atomically(self._path / "model") as temporary_path:
                self._task.save(temporary_path, state.ema_params)

    def _make_lock_error(self) -> InputError:
        return InputError(f"Another run is using {self._path}. Stop it, or choose another `out`.")

    def _check_settings(self, config: dict[str, Any], is_finished: bool) -> None:
        stored, current = migrate_run_settings(config, self._path), self._settings
        changes = [
            "other data" if name == "data" else f"{name} = {stored[name]}, not {value}"
            for name, value in current.items()
            if stored.get(name, value) != value
        ]
        if changes and (is_finished or not self._run.accept_changes):
            hint = "" if is_finished else ", or resume anyway with `accept_changes=True`"
            raise InputError(
                f"{self._path} was started with {'; '.join(changes)}. Choose another `out`{hint}."
            )

    def _remove_incomplete_files(self) -> None:
        for path in list_directory(self._path) + list_directory(self._path / "samples"):
            is_run_output = path.name == "model" or _CHECKPOINT_PATTERN.fullmatch(path.name)
            is_temporary = path.name.startswith(TEMPORARY_PREFIX)
            if is_temporary or (is_run_output and _is_incomplete_upload(path)):
                remove_path(path)

    def _append_metrics(self, last_step: int, history: list[Metrics]) -> None:
        """Add a row for each step after `last_step`, replacing any from a killed run."""
        path = self._path / "metrics.csv"
        self._metrics_csv = self._metrics_csv or _read_metrics_csv(
            path, last_step, list(history[0])
        )
        for step, metrics in enumerate(history, last_step + 1):
            cells = [str(step), *(f"{x:.5g}" for x in metrics.values())]
            self._metrics_csv += ",".join(cells) + "\n"
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self._metrics_csv, "utf-8")

    def _write_samples(self, state: TrainState, microbatch_size: int) -> None:
        """Write the preview grid, rendering at most `microbatch_size` examples at once."""
        task = self._task
        if task.preview is None:
            return
        example_count, preview = len(jax.tree.leaves(task.examples)[0]), jax.jit(task.preview)
        columns = []
        microbatch_size = min(microbatch_size, example_count)
        for indices in split_batches(range(example_count), microbatch_size):
            padded = np.resize(indices, microbatch_size)
            examples = jax.tree.map(lambda x, rows=padded: np.asarray(x)[rows], task.examples)
            images = np.asarray(preview(state.ema_params, task.frozen_params, examples))
            columns += [list(map(to_image, column)) for column in images[: len(indices)]]
        rows = list(zip(*columns, strict=True))
        write_image(self._path / "samples" / f"{int(state.step):09d}.png", make_image_grid(rows))


def list_checkpoints(directory: Path) -> list[Path]:
    """List a run's complete checkpoints, oldest first."""
    checkpoints = [
        path for path in list_directory(directory) if _CHECKPOINT_PATTERN.fullmatch(path.name)
    ]
    return [path for path in checkpoints if not _is_incomplete_upload(path)]


def _format_checkpoint_name(step: int) -> str:
    return f"checkpoint-{step:09d}"


def _is_incomplete_upload(directory: Path) -> bool:
    return is_gcs_path(directory) and not (
        is_v1_checkpoint(directory) or (directory / "config.json").exists()
    )


def _to_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda array: np.asarray(array).tolist()))


def _read_metrics_csv(path: Path, last_step: int, names: list[str]) -> str:
    """Return the CSV up to `last_step`, with the columns `names`.

    A spreadsheet may have rewritten the file with a BOM, another separator or decimal commas.
    """
    text = path.read_bytes().decode("utf-8-sig", "replace") if last_step and path.exists() else ""
    separator = next((character for character in text if character in ",;\t"), ",")
    table = io.StringIO()
    writer = csv.DictWriter(table, ["step", *names], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in csv.DictReader(text.splitlines(), delimiter=separator, restval=""):
        if row.get("step", "").isdecimal() and int(row["step"]) <= last_step:
            writer.writerow({name: cell.replace(",", ".") for name, cell in row.items() if name})
    return table.getvalue()
