"""Uniform read access to the files in a directory or a zip archive."""

import io
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from posixpath import basename

import numpy as np
from PIL import Image

from flamejax.data.labels import has_boolean_rows, is_table_name, read_class_labels, read_labels
from flamejax.errors import InputError
from flamejax.imaging.photos import open_image, read_photo

_MAX_MEMBER_BYTES = 1 << 30
_log = logging.getLogger(__name__)
Labels = dict[str, np.ndarray]


class Archive:
    """The files in a directory tree or a zip archive, by relative path."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._zip = None
        if path.is_dir():
            files = _walk_files(path, {path.resolve()})
            names = [file.relative_to(path).as_posix() for file in files]
        elif zipfile.is_zipfile(path):
            self._zip = _open_zip(path)
            names = self._zip.namelist()
        else:
            raise InputError(f"{path} is neither a directory nor a complete zip file.")
        self.names = sorted(names)

    def read(self, name: str) -> bytes:
        path = self.path / name
        if self._zip and self._zip.getinfo(name).file_size > _MAX_MEMBER_BYTES:
            raise InputError(f"{path} is larger than 1 GiB. Remove it from the zip.")
        try:
            return self._zip.read(name) if self._zip else path.read_bytes()
        except (zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is corrupt ({error}). Copy it again.") from None
        except RuntimeError:  # zipfile raises it for encryption and for Windows' Deflate64.
            message = f"{self.path} is encrypted or uses unsupported compression. Extract it."
            raise InputError(message) from None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None

    def get_checksum(self, name: str) -> int:
        return self._zip.getinfo(name).CRC if self._zip else zlib.crc32(self.read(name))

    def read_image(self, name: str) -> Image.Image:
        """Read an image in its stored mode, as masks require."""
        return open_image(io.BytesIO(self.read(name)), self.path / name)

    def read_photo(self, name: str) -> Image.Image:
        """Read an image as sRGB."""
        return read_photo(io.BytesIO(self.read(name)), self.path / name).to_srgb()

    def read_labels(self, image_names: Sequence[str]) -> Labels:
        """Read a boolean array over `image_names` for each attribute in the label table."""
        tables = [name for name in self.names if is_table_name(name)]
        if len(tables) > 1:  # Some may be notes or lists of class names.
            tables = [x for x in tables if has_boolean_rows(self.read(x), self.path / x)] or tables
        parse_table = read_labels if tables else read_class_labels
        tables = tables or [name for name in self.names if basename(name) == "dataset.json"]
        if len(tables) != 1:
            raise InputError(
                f"{self.path} needs one label table, such as attributes.txt or labels.csv, "
                f"but has {' and '.join(tables) or 'none'}."
            )
        directory = "".join(tables[0].rpartition("/")[:2])
        relative_names = [name.removeprefix(directory) for name in image_names]
        return parse_table(self.read(tables[0]), self.path / tables[0], relative_names)


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:  # macOS writes UTF-8 names without the flag that declares them.
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _walk_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield files recursively, following symlinks and visiting each directory once."""
    for path in sorted(directory.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if path.is_file():
            yield path
        elif not os.access(path, os.R_OK):
            _log.warning("Skipping %s: it is a broken symlink, or lacks read permission.", path)
        elif path.is_dir() and not path.name.startswith(".") and path.resolve() not in visited:
            visited.add(path.resolve())
            yield from _walk_files(path, visited)
