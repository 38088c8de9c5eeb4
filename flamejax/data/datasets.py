"""Lazily decoded image datasets: directories, zip archives and tensorflow-datasets sources."""

import dataclasses
import hashlib
import io
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from posixpath import basename, commonpath, dirname
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from flamejax.alignment.crop_box import CELEBA_CROP_BOX, CELEBA_SIZE
from flamejax.data.archives import Archive, Labels
from flamejax.data.labels import is_table_name, read_splits
from flamejax.data.masks import has_mask_word
from flamejax.errors import InputError, match_name
from flamejax.files.atomic import SIGNATURE
from flamejax.imaging.photos import is_image_name, read_photo, to_array
from flamejax.typechecks import check_types

_UNSUPPORTED_FORMATS = {
    r"\.mdb": "LMDB",
    r"\.tfrecords?(-.*)?": "TFRecord",
    r"\.(h5|hdf5)": "HDF5",
    r"\.parquet": "Parquet",
    r"\.(tar|tgz|tar\.gz|zip)": "archive",
}
_MAX_MASK_COLORS = 32  # A face's label map has about 20.
_RUN_CONFIG_MARKER = b'"kind": "training"'
_log = logging.getLogger(__name__)


class StoredImage(NamedTuple):
    """An image file inside a source."""

    name: object
    read: Callable[[], bytes]
    get_checksum: Callable[[], int] | None = None
    """Returns its CRC-32, which some sources provide without reading the file."""


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Aligned photos, decoded on demand. `open_dataset` creates one from files."""

    photos: Sequence[Any] | np.ndarray
    """Paths, PIL images or uint8 arrays, or one uint8 array `(count, height, width, 3)`."""
    labels: Labels = dataclasses.field(default_factory=dict)
    """A boolean array `(count,)` for each attribute."""

    def __post_init__(self) -> None:
        if len(self) == 0 or any(np.shape(x) != (len(self),) for x in self.labels.values()):
            raise InputError(
                "A dataset requires at least one photo, and one value per photo in each label."
            )

    def __len__(self) -> int:
        return len(self.photos)

    def images(self, indices: Sequence[int] | np.ndarray, size: int) -> np.ndarray:
        """Read square crops of the photos at `indices`, as `(count, size, size, 3)` in [-1, 1]."""
        return to_array(np.stack([self.read_pixels(index, size) for index in indices]))

    def read_pixels(self, index: int, size: int) -> np.ndarray:
        """Read a square crop of the photo at `index`, as uint8 `(size, size, 3)`."""
        return np.asarray(_crop_square(_decode_photo(self.photos[index]), size))

    def attribute(self, name: str) -> np.ndarray:
        """Return the boolean array `(count,)` of the label `name`, ignoring case."""
        return self.labels[match_name(name, self.labels, "label")]

    def digest(self) -> str:
        """Hash the photos' contents and order, and the labels. Paths do not affect the hash."""
        checksums = [_compute_checksum(self.photos[index]) for index in range(len(self))]
        labels = {name: np.flatnonzero(column).tolist() for name, column in self.labels.items()}
        return hashlib.sha256(repr((checksums, labels)).encode()).hexdigest()[:16]


def _decode_photo(photo: Any) -> Image.Image:
    if isinstance(photo, StoredImage):
        return read_photo(io.BytesIO(photo.read()), photo.name).to_srgb()
    return read_photo(photo).to_srgb()


def _compute_checksum(photo: Any) -> int:
    if isinstance(photo, StoredImage):
        return photo.get_checksum() if photo.get_checksum else zlib.crc32(photo.read())
    if isinstance(photo, str | Path):
        return zlib.crc32(Path(photo).read_bytes())
    return zlib.crc32(_decode_photo(photo).tobytes())


def _crop_square(image: Image.Image, size: int) -> Image.Image:
    """Crop the center square or, for a CelebA-sized image, the box of FFHQ's alignment."""
    if image.size == CELEBA_SIZE:
        return CELEBA_CROP_BOX.cut(image, size)
    return ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS)


@check_types
def open_dataset(
    sources: str | Path | Sequence[str | Path], labelled: bool = False, split: str | None = None
) -> Dataset:
    """Open and concatenate image sources, logging each one's image count and skipped files.

    Args:
        sources: Directories, zip archives or `tfds:NAME`, where NAME may be a prepared directory.
            A source that has official splits may end in `:SPLIT`, such as `:train+validation`.
        labelled: Also read the attribute labels that all sources have in common.
        split: The default split, for sources without a `:SPLIT` suffix.

    Returns:
        The images of all sources, in order.

    Raises:
        InputError: If a source cannot be read, has no images or lacks its split, or if `labelled`
            is set and the labels are missing, invalid or disjoint between sources.
    """
    datasets = []
    for source in map(str, [sources] if isinstance(sources, str | Path) else sources):
        name = source.removeprefix("tfds:")
        reader = _open_archive if name == source else _open_tfds
        split_match = None if Path(name).exists() else re.fullmatch(r"(.+?):(\w[^/\\]*)", name)
        name, requested = split_match.groups() if split_match else (name, None)
        datasets.append(dataset := reader(name, labelled, requested, split))
        labels = f", with labels for {len(dataset.labels)} attribute(s)" if labelled else ""
        _log.info("Found %s images in %s%s.", f"{len(dataset):,}", source, labels)
    photos = [photo for dataset in datasets for photo in dataset.photos]
    return Dataset(photos, _merge_labels(datasets))


def _merge_labels(datasets: list[Dataset]) -> Labels:
    names = dict.fromkeys(name for dataset in datasets for name in dataset.labels)
    common = [name for name in names if all(name in dataset.labels for dataset in datasets)]
    if dropped := ", ".join(name for name in names if name not in common):
        if not common:
            raise InputError(f"The sources have no label in common ({dropped}). Use fewer sources.")
        _log.warning("Skipping labels that are missing from some sources: %s.", dropped)
    return {name: np.concatenate([dataset.labels[name] for dataset in datasets]) for name in common}


def _choose_splits(
    requested: str | None, default: str | None, available: Collection[str]
) -> list[str]:
    """Parse a split such as "train[:10%]+test". Names in `default` may be unavailable."""
    if requested is None and (present := [x for x in (default or "").split("+") if x in available]):
        return present
    terms = [term.partition("[") for term in (requested or default or "train").split("+")]
    return [match_name(name, available, "split") + bracket + rest for name, bracket, rest in terms]


def _open_archive(path: str, labelled: bool, requested: str | None, default: str | None) -> Dataset:
    archive = Archive(Path(path))
    names = _exclude_masks(archive, _list_input_images(archive))
    if not names:
        raise InputError(f"{path} contains no images{_describe_other_format(archive)}.")
    tables = [name for name in archive.names if is_table_name(name, "partition")]
    if tables and (requested or default):
        splits = read_splits(archive.read(tables[0]), archive.path / tables[0], names)
        chosen = _choose_splits(requested, default, set(filter(None, splits)))
        names = [name for name, split in zip(names, splits, strict=True) if split in chosen]
    elif requested:
        raise InputError(f"{path} has no list_eval_partition.txt, so no split {requested!r}.")
    if not names:
        raise InputError(f"{path} contains no images in the split {requested or default!r}.")
    photos = [
        StoredImage(f"{path}/{x}", partial(archive.read, x), partial(archive.get_checksum, x))
        for x in names
    ]
    return Dataset(photos, archive.read_labels(names) if labelled else {})


def _describe_other_format(archive: Archive) -> str:
    """Return a clause that names the dataset format in `archive` and the fix, or ""."""
    for name in archive.names:
        if ".array_record" in basename(name) and archive.path.is_dir():
            return f", but a tensorflow-datasets directory. Use tfds:{(archive.path / name).parent}"
        for suffix, kind in _UNSUPPORTED_FORMATS.items():
            if re.search(f"{suffix}$", name, re.IGNORECASE):
                return f", but the {kind} file {name}. Extract its images to a directory"
    return ""


def _list_input_images(archive: Archive) -> list[str]:
    """List the images, excluding flamejax's image grids and training run directories."""

    def find_files(filename: str, text: bytes) -> list[str]:
        return [n for n in archive.names if basename(n) == filename and text in archive.read(n)]

    run_configs = find_files("config.json", _RUN_CONFIG_MARKER)
    run_directories = [name.removesuffix("config.json") for name in run_configs]
    outputs = (*run_directories, *find_files("sheet.png", SIGNATURE))
    for name in outputs:
        _log.info("Skipping %s: flamejax wrote it.", archive.path / name)
    return [name for name in archive.names if is_image_name(name) and not name.startswith(outputs)]


def _exclude_masks(archive: Archive, names: list[str]) -> list[str]:
    """Filter out masks. Among images named like masks, only a directory's first is inspected."""
    groups = defaultdict(list)
    root = commonpath([name.lstrip("/") for name in names] or [""])  # Its name applies to all.
    for name in names:
        if has_mask_word(name.removeprefix(root)):
            groups[dirname(name), has_mask_word(basename(name))].append(name)
    masks = {name for group in groups.values() if _is_mask(archive, group[0]) for name in group}
    if not 0 < len(masks) < len(names):
        return names
    _log.warning("Skipping %s masks, such as %s.", f"{len(masks):,}", archive.path / min(masks))
    return [name for name in names if name not in masks]


def _is_mask(archive: Archive, name: str) -> bool:
    try:
        return archive.read_image(name).convert("RGB").getcolors(_MAX_MASK_COLORS) is not None
    except InputError:
        return False


def _open_tfds(name: str, labelled: bool, requested: str | None, default: str | None) -> Dataset:
    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f"tfds sources require the extra [datasets] ({error}).") from None
    if Path(name).is_dir():
        builder = tfds.builder_from_directory(name)
    else:
        builder = tfds.builder(name, file_format="array_record")
        try:
            builder.download_and_prepare()
        except (ImportError, tfds.download.DownloadError) as error:
            raise InputError(
                f"tfds cannot prepare {name} ({error}). "
                "Pass a directory or zip of its original files."
            ) from None
    required = {"image", "attributes"} if labelled else {"image"}
    if missing := required - set(builder.info.features.keys()):
        raise InputError(f"tfds:{name} has no feature called {min(missing)!r}.")
    split = "+".join(_choose_splits(requested, default, builder.info.splits))
    records = builder.as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})

    def read_image(index: int) -> bytes:
        return records[index]["image"]

    rows = [record["attributes"] for record in records] if labelled else [{}]
    labels = {key.casefold(): np.array([row[key] for row in rows], bool) for key in rows[0]}
    photos = [StoredImage(f"tfds:{name}[{n}]", partial(read_image, n)) for n in range(len(records))]
    return Dataset(photos, labels)
