"""Google Cloud Storage paths. Other modules read and write them through local copies."""

import errno
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flamejax.errors import InputError

_GCS_PREFIX = re.compile("gs:/+")  # pathlib turns gs://a into gs:/a.
# The path methods that complete their requests before they return.
_REQUEST_METHODS = (
    *("exists", "is_dir", "is_file", "open", "unlink", "rmtree"),
    *("read_bytes", "read_text", "write_bytes", "write_text"),
)


def is_gcs_path(path: str | Path) -> bool:
    return bool(_GCS_PREFIX.match(os.fspath(path)))


def as_path(path: str | Path) -> Path:
    """Convert `path` to a `Path`, or a gs:// URL to an etils path with the same interface."""
    if not is_gcs_path(path):
        if re.match(r"\w\w+://", os.fspath(path)):
            raise InputError(f"{path} is neither a local path nor a gs:// URL.")
        return Path(path)
    return _make_path_class()(_GCS_PREFIX.sub("gs://", os.fspath(path), count=1))


@functools.cache
def _make_path_class() -> type[Path]:
    """Subclass etils' path so that a failed request raises `OSError`, as it does in pathlib."""
    from etils import epath

    def wrap_method(method: Callable) -> Callable:
        def call_method(path: Path, *args: Any, **kwargs: Any) -> Any:
            with _convert_errors(path):
                return method(path, *args, **kwargs)

        return call_method

    base = type(epath.Path("gs://"))
    return type("GCSPath", (base,), {x: wrap_method(getattr(base, x)) for x in _REQUEST_METHODS})


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    """Raise `OSError` for a gs:// `path`. gcsfs, google-auth and aiohttp have their own types."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or not is_gcs_path(path):
            raise
        cause = str(error).rstrip(".") or type(error).__name__
        raise OSError(errno.EIO, cause, str(path)) from error


def list_directory(directory: Path) -> list[Path]:
    """Return the sorted children of `directory`, or an empty list if it does not exist."""
    with _convert_errors(directory):
        children = directory.iterdir() if directory.exists() else ()
        return sorted(x for x in children if x != directory)  # GCS may list the directory itself.


def copy_path(source: Path, target: Path) -> None:
    """Copy a file or a directory. `config.json` is copied last, so it marks a complete copy."""
    if source.is_dir():
        if not is_gcs_path(target):
            target.mkdir()
        for child in sorted(list_directory(source), key=lambda child: child.name == "config.json"):
            copy_path(child, target / child.name)
    else:
        with (
            _convert_errors(source if is_gcs_path(source) else target),
            source.open("rb") as reader,
            target.open("wb") as writer,
        ):
            shutil.copyfileobj(reader, writer)


def remove_path(path: Path) -> None:
    """Delete a file or a directory if it exists."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_gcs_path(path):
        path.rmtree()  # type: ignore[attr-defined]
    else:
        shutil.rmtree(path)


@contextmanager
def stage_locally(path: Path) -> Iterator[Path]:
    """Yield `path` if it is local, or a temporary local copy if it is a gs:// URL."""
    if not is_gcs_path(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        if path.exists():
            copy_path(path, Path(directory, path.name))
        yield Path(directory, path.name)
