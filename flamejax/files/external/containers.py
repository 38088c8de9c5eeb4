"""Read third-party array files, detecting the format from the contents instead of the suffix."""

import contextlib
import json
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from flamejax.errors import InputError
from flamejax.files.external.pickles import read_pickle
from flamejax.files.npz import read_npz

_NPY = np.lib.format
_ARRAY_SUFFIXES = (".npz", ".npy", ".pt", ".pth", ".json", ".pkl", ".pickle", ".safetensors")


def is_array_file(name: str | Path) -> bool:
    """Return whether `name` has an array suffix, or another suffix and an array magic number."""
    path = Path(name)
    if str(name).lower().endswith(_ARRAY_SUFFIXES):
        return True
    with contextlib.suppress(OSError, ValueError):  # `name` may not be a valid path.
        if path.suffix and path.is_file():
            head = _read_head(path)
            magic_numbers = _NPY.MAGIC_PREFIX, pickle.PROTO, b"PK"
            return head.startswith(magic_numbers) or _is_safetensors(head)
    return False


def read_contents(path: Path) -> Any:
    """Read a .npy, .npz, .safetensors, .json, .pt or .pkl file as arrays, lists and dicts."""
    head = _read_head(path)
    read_file: Callable[[Path], Any]
    if head.startswith(_NPY.MAGIC_PREFIX):
        suffix, read_file = ".npy", _read_npy
    elif _is_safetensors(head):
        suffix, read_file = ".safetensors", safetensors.numpy.load_file
    elif head.decode(json.detect_encoding(head), "ignore").lstrip().startswith(("[", "{")):
        suffix, read_file = ".json", lambda path: json.loads(path.read_bytes())
    else:
        return read_npz(path) if _is_npz(path) else read_pickle(path)
    try:
        return read_file(path)
    except InputError:
        raise
    except Exception as error:  # Each library raises its own types, and NumPy's parser several.
        cause = str(error).split(". ")[0][:100]
        raise InputError(f"{path} is a truncated or corrupt {suffix} file ({cause}).") from error


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"  # A 64-bit header length, then the JSON header.


def _is_npz(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return False


def _read_npy(path: Path) -> Any:
    with path.open("rb") as file:
        is_v1 = _NPY.read_magic(file) == (1, 0)
        _, _, dtype = (_NPY.read_array_header_1_0 if is_v1 else _NPY.read_array_header_2_0)(file)
        return read_pickle(path, file.tell()) if dtype.hasobject else np.load(path, mmap_mode="r")
