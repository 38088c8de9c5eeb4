"""Pytrees of arrays on disk. This is the only module that uses Orbax."""

import errno
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.files.gcs import stage_locally

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def flatten_tree(tree: Any) -> dict[str, Any]:
    """Return the leaves of `tree` in order, by key path such as "params.mapping.dense0.kernel"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def save_arrays(directory: Path, tree: Any) -> None:
    """Save `tree` as NumPy arrays from this process only, so that any device set can load it."""
    try:
        _make_checkpointer().save(directory.resolve(), flatten_tree(jax.device_get(tree)))
    except Exception as error:  # TensorStore reports the errno only in its message.
        for code in _DISK_FULL_ERRNOS:
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), str(directory)) from error
        raise
    for marker in directory.glob("commit_success.txt"):
        marker.write_text("")  # Orbax writes the absolute path, which a shared model would leak.


def load_arrays(directory: Path) -> dict[str, np.ndarray]:
    """Read the arrays that `save_arrays` wrote, by key path."""
    with stage_locally(directory) as local_directory:
        try:
            return _make_checkpointer().restore(local_directory.resolve())
        except Exception as error:  # Orbax and TensorStore raise many types, with long messages.
            message = f"{directory} is incomplete or corrupt. Copy or create it again."
            raise InputError(message) from error


def restore_tree[Tree](arrays: dict[str, np.ndarray], target: Tree, source: Path) -> Tree:
    """Return `arrays` with the structure and dtypes of `target`, whose leaves may be abstract."""
    expected = flatten_tree(target)
    shapes = [{(name, np.shape(x)) for name, x in tree.items()} for tree in (arrays, expected)]
    if mismatched := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
        suffix = f" and {len(mismatched) - 8} more" if mismatched[8:] else ""
        names = ", ".join(mismatched[:8]) + suffix
        raise InputError(f"{source} does not match its configuration at: {names}.")
    leaves = [np.asarray(arrays[name], leaf.dtype) for name, leaf in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(target), leaves)


def _make_checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and most of the library does not need it.

    process = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)
