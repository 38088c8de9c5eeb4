"""flamejax's `.npz` files: arrays plus a header of writer, kind, version and latent-space hash."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from flamejax.errors import InputError
from flamejax.files.atomic import SIGNATURE, check_outputs, check_version, write_atomically
from flamejax.model import hash_mapping_network
from flamejax.networks.generator import Generator

VERSIONS = {"codes": 1, "direction": 2, "fit": 1}
"""The current format version of each kind of file."""
_HEADER_KEYS = ("writer", "kind", "version", "space")
_MAX_UNCOMPRESSED_BYTES = 8 << 30


def save_npz(path: Path, kind: str, generator: Generator, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` with `generator`'s latent-space hash. Overwrite only flamejax's files."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.dtype.kind in "fc" and not np.isfinite(array).all():
            raise InputError(
                f"{path} was not written: the array {name!r} contains NaN or infinity."
            )
    check_outputs([path])
    values = SIGNATURE, kind, VERSIONS[kind], hash_mapping_network(generator)
    entries: dict[str, Any] = {**dict(zip(_HEADER_KEYS, values, strict=True)), **arrays}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **entries)


def load_npz(
    path: Path, kind: str, generator: Generator, any_model: bool = False
) -> dict[str, np.ndarray] | None:
    """Return the arrays and header that `save_npz` wrote, or `None` for a third-party file."""
    if (header := _read_header(path)) is None:
        return None
    if header["kind"] != kind:
        raise InputError(f"{path} is a {header['kind']} file; expected a {kind} file.")
    check_version(path, int(header["version"]), VERSIONS[kind])
    if not any_model and header["space"] != hash_mapping_network(generator):
        raise InputError(
            f"{path} was written for another generator. Use that model, or pass `any_model=True` "
            "if this one was fine-tuned from it."
        )
    return read_npz(path)


def read_space_hash(path: str | Path) -> str | None:
    """Return the latent-space hash in a file's header, or `None` for a third-party file."""
    header = _read_header(Path(path))
    return None if header is None else str(header["space"])


def _read_header(path: Path) -> dict[str, np.ndarray] | None:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            return None
    header = read_npz(path, _HEADER_KEYS)
    is_valid = len(header) == len(_HEADER_KEYS) and np.array_equal(header["writer"], SIGNATURE)
    return header if is_valid else None


def read_npz(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """Read the arrays of any `.npz` file, or only those in `names`."""
    with path.open("rb") as file:
        try:
            archive: Any = np.lib.npyio.NpzFile(file)
            selected = [name for name in archive if names is None or name in names]
            if (
                selected
                and sum(x.file_size for x in archive.zip.infolist()) > _MAX_UNCOMPRESSED_BYTES
            ):
                raise ValueError(
                    f"its uncompressed size exceeds {_MAX_UNCOMPRESSED_BYTES >> 30} GiB"
                )
            return {name: archive[name] for name in selected}
        except Exception as error:  # zipfile, zlib and NumPy raise many types for a corrupt zip.
            cause = str(error).split(". ")[0]
            raise InputError(f"{path} is not a .npz file of numeric arrays ({cause}).") from error
