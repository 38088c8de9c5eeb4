"""Checkpoint directories: a versioned `config.json` and `arrays/`, resolved by path or by name."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs

from flamejax.errors import InputError, match_name
from flamejax.files.arrays import flatten_tree, load_arrays, restore_tree, save_arrays
from flamejax.files.atomic import check_version, require_empty_directory, write_atomically
from flamejax.files.gcs import as_path

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"
_STORAGE_DTYPES = ("float32", "float16", "bfloat16")


def get_model_directory() -> Path:
    """Return the directory of installed models: `$FLAMEJAX_HOME`, or the user data directory."""
    return Path(os.environ.get("FLAMEJAX_HOME") or platformdirs.user_data_dir("flamejax"))


def list_named_directories(*search_paths: Path) -> dict[str, Path]:
    """Return the checkpoint directories in `search_paths` by name. Later paths take precedence."""
    configs = [config for path in search_paths for config in path.glob("[!.]*/config.json")]
    return {config.parent.name: config.parent for config in configs}


def resolve_model(name: str | Path, *search_paths: Path) -> Path:
    """Find a model's directory by path or by name.

    Args:
        name: A directory that contains `config.json`, or the case-insensitive name of one.
        *search_paths: The directories to search for `name`. Later ones take precedence.

    Returns:
        The model's directory.

    Raises:
        InputError: If no model matches `name`, or it is a URL with a scheme other than gs://.
    """
    if (as_path(name) / "config.json").is_file():
        return as_path(name)
    directories = list_named_directories(*search_paths)
    return directories[match_name(str(name), directories, "model or model directory")]


def save_checkpoint(
    directory: Path,
    kind: str,
    version: int,
    config: dict[str, Any],
    tree: Any,
    dtype: jax.typing.DTypeLike | None = "float32",
    write_extra_files: Callable[[Path], None] = lambda directory: None,
) -> None:
    """Write a new checkpoint directory atomically. `dtype=None` preserves the dtypes of `tree`."""
    require_empty_directory(directory)
    arrays = jax.device_get(tree) if dtype is None else cast_weights(tree, dtype)
    for name, array in flatten_tree(arrays).items():
        if not np.isfinite(array).all():
            raise InputError(
                f"{directory} was not written, because {name} is not finite in {array.dtype}."
            )
    with write_atomically(directory) as temporary_directory:
        write_config(temporary_directory, kind, version, config)
        save_arrays(temporary_directory / "arrays", arrays)
        write_extra_files(temporary_directory)


def cast_weights[Tree](tree: Tree, dtype: jax.typing.DTypeLike) -> Tree:
    """Convert the leaves of `tree` to NumPy arrays of `dtype`, one of `_STORAGE_DTYPES`."""
    if jnp.dtype(dtype).name not in _STORAGE_DTYPES:
        raise InputError(f"`dtype` must be one of {', '.join(_STORAGE_DTYPES)}, but is {dtype}.")
    with np.errstate(over="ignore"):  # `save_checkpoint` reports the array that overflowed.
        return jax.tree.map(lambda x: np.asarray(x, jnp.dtype(dtype)), tree)


def load_weights[Tree](directory: Path, init: Callable[[jax.Array], Tree]) -> Tree:
    """Load a checkpoint's arrays in the structure of `init(key)`. `init` is only traced."""
    target = jax.eval_shape(lambda: init(jax.random.key(0)))
    arrays = load_arrays(as_path(directory) / "arrays")
    return jax.device_put(restore_tree(arrays, target, directory))


def write_config(directory: Path, kind: str, version: int, config: dict[str, Any]) -> None:
    """Write `config.json` with the checkpoint's `kind`, its format `version` and `config`."""
    with write_atomically(directory / "config.json") as temporary_path:
        text = json.dumps({"kind": kind, "version": version, **config}, indent=2, default=str)
        temporary_path.write_text(text + "\n")


def read_config(directory: Path, kind: str, max_version: int) -> dict[str, Any]:
    """Read the config that `write_config` wrote. Lists become tuples, which are hashable."""
    path = as_path(directory) / "config.json"
    try:
        config = json.loads(path.read_bytes(), object_hook=_convert_lists_to_tuples)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from None
    is_versioned = isinstance(config, dict) and isinstance(config.get("version"), int)
    if not is_versioned or config.pop("kind", None) != kind:
        raise InputError(f"{directory} is not a flamejax {kind} directory.")
    check_version(path, config.pop("version"), max_version)
    return config


def _convert_lists_to_tuples(entries: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in entries.items()
    }
