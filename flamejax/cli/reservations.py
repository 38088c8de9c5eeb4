"""Coordinate commands that write to one output directory at the same time.

A command publishes the output names that it reserves in a file, and holds a lock for as long as
they are valid. The operating system releases that lock if the process is killed.
"""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from flamejax.files.atomic import TEMPORARY_PREFIX, hold_lock


def lock_directory(directory: Path) -> AbstractContextManager[None]:
    """Return the lock for a brief read-modify-write in `directory`. It creates the directory."""
    return hold_lock(directory / f"{TEMPORARY_PREFIX}directory.lock")


def read_reservations(directory: Path) -> set[str]:
    """Return the names of running commands, and delete the reservations of killed ones.

    The caller must hold `lock_directory`.
    """
    names = set()
    for path in directory.glob(f"{TEMPORARY_PREFIX}*.names"):
        try:
            with hold_lock(path.with_suffix(".lock"), timeout=0):
                path.unlink(missing_ok=True)
        except filelock.Timeout:
            with suppress(FileNotFoundError):  # That command has just finished.
                names.update(json.loads(path.read_bytes()))
    return names


@contextmanager
def publish_reservation(directory: Path, names: Iterable[str]) -> Iterator[None]:
    """Reserve `names` within the context, which must be entered under `lock_directory`."""
    path = directory / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}.names"
    with hold_lock(path.with_suffix(".lock")):
        try:
            path.write_text(json.dumps(sorted(names)))
            yield
        finally:
            path.unlink(missing_ok=True)
