"""Atomic writes, and checks that prevent overwriting a file that flamejax did not write."""

import hashlib
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from flamejax.errors import InputError
from flamejax.files.gcs import as_path, copy_path, is_gcs_path, list_directory, remove_path

SIGNATURE = b"Written by flamejax"
"""Embedded near the start or the end of every image, video and array file that flamejax writes."""
_SIGNATURE_SEARCH_BYTES = 1 << 20
TEMPORARY_PREFIX = ".draft-"
"""The name prefix of a partially written file or directory."""
_SYSTEM_FILE_PATTERN = re.compile(r"\.ds_store|\._.*|\.directory|thumbs\.db|desktop\.ini", re.I)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Raise early if one of `outputs` is one of `inputs`, or exists without `SIGNATURE`."""
    input_ids = get_file_ids(inputs)
    for path in filter(Path.exists, outputs):
        if get_file_ids([path]) & input_ids:
            raise InputError(f"{path} is an input, and would be overwritten. Choose another `out`.")
        if read_source_hash(path) is None:
            raise InputError(f"{path} exists and flamejax did not write it. Choose another `out`.")


def hash_file(path: Path) -> str:
    """Return the first 16 hexadecimal digits of the file's SHA-256 digest."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def make_signature(source_hash: str = "") -> bytes:
    """Return `SIGNATURE`, followed by the hash of the output's input file if there is one."""
    return SIGNATURE + f" from {source_hash}.".encode() if source_hash else SIGNATURE


def read_source_hash(path: Path) -> str | None:
    """Return the hash in a file's signature: "" if it has no hash, `None` if it is unsigned."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head_and_tail = file.read(_SIGNATURE_SEARCH_BYTES)
        file.seek(max(file.tell(), file.seek(0, os.SEEK_END) - _SIGNATURE_SEARCH_BYTES))
        head_and_tail += file.read()
    match = re.search(SIGNATURE + rb"(?: from ([0-9a-f]+)\.)?", head_and_tail)
    return (match[1] or b"").decode() if match else None


def list_contents(directory: Path) -> list[Path]:
    """List the children of `directory`, except a file manager's metadata, such as `.DS_Store`."""
    return [path for path in list_directory(directory) if not _is_system_file(path)]


def _is_system_file(path: Path) -> bool:
    return bool(_SYSTEM_FILE_PATTERN.fullmatch(path.name))


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` if `list_contents(directory)` is not empty."""
    if list_contents(directory := as_path(directory)):
        raise InputError(f"{directory} already exists. Move it, or choose another directory.")


def get_file_ids(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return the device and inode of each existing path, which all links to a file share."""
    return {(status.st_dev, status.st_ino) for status in map(Path.stat, filter(Path.exists, paths))}


@contextmanager
def hold_lock(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold an interprocess lock on the file `path`, and delete that file before the release.

    Raises:
        filelock.Timeout: If the lock is still held after `timeout` seconds. -1 waits forever.
    """
    with filelock.FileLock(path, timeout):  # It retries if the file that it locked was deleted.
        try:
            yield
        finally:
            with suppress(PermissionError):  # Windows cannot delete an open file.
                path.unlink(missing_ok=True)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a local temporary path for a file or a directory, and move it to `path` on success."""
    path, is_remote = as_path(path), is_gcs_path(path)
    target = path if is_remote else path.resolve()
    parent = Path(tempfile.gettempdir()) if is_remote else target.parent
    parent.mkdir(parents=True, exist_ok=True)
    temporary_path = parent / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}{path.suffix}"
    try:
        yield temporary_path
        if is_remote:
            copy_path(temporary_path, target)
        else:
            if temporary_path.is_dir():  # A rename replaces only an empty directory.
                for system_file in filter(_is_system_file, list_directory(target)):
                    system_file.unlink()
            temporary_path.replace(target)
    except OSError as error:  # A disk-full error has no filename, or only the temporary path.
        if error.errno and str(error.filename or temporary_path).startswith(str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            remove_path(temporary_path)


def check_version(path: Path, version: int, max_version: int) -> None:
    """Raise `InputError` if the format `version` of `path` is above `max_version`."""
    if version > max_version:
        raise InputError(f"{path} has format version {version}, which needs a newer flamejax.")
