"""Fits on disk: latent codes, crop boxes and tuned weights. Of the photo, only a hash is stored."""

import hashlib
import logging
import os
from pathlib import Path

import jax
import numpy as np

from flamejax.alignment.crop_box import CropBox
from flamejax.errors import InputError
from flamejax.files.arrays import flatten_tree, restore_tree
from flamejax.files.npz import load_npz, save_npz
from flamejax.fitting.fit import Fit
from flamejax.imaging.photos import Photo, PhotoLike, read_photo
from flamejax.model import Model, hash_mapping_network
from flamejax.networks.generator import Generator
from flamejax.typechecks import check_types

_MAX_CACHE_BYTES = 4 << 30  # A fit takes 40 kB at 1024 px, or 120 MB with a tuned generator.
_MIN_EVICTED_BYTES = 1 << 20
_log = logging.getLogger(__name__)


@check_types
def save_fit(path: str | Path, fit: Fit, generator: Generator) -> None:
    """Write a fit as a `.npz` file.

    Args:
        path: The file to write.
        fit: From `fit_photo`.
        generator: The generator that `fit` was made with.

    Raises:
        InputError: If `fit` belongs to another generator, or `path` is not a file of flamejax's.
    """
    fit.require_space(hash_mapping_network(generator))
    arrays = {
        "photo": fit.photo.hash_pixels(),
        "codes": fit.codes,
        "face_count": fit.face_count,
        "centres": [box.center for box in fit.frames],
        "sides": [box.side for box in fit.frames],
        "heights": [box.height for box in fit.frames],
        **flatten_tree({"tuned": [tuned.params["synthesis"] for tuned in fit.tuned]}),
    }
    save_npz(Path(path), "fit", generator, arrays)


@check_types
def load_fit(path: str | Path, photo: PhotoLike, generator: Generator) -> Fit:
    """Read a fit that `save_fit` wrote.

    Args:
        path: The `.npz` file.
        photo: The photo that was fitted.
        generator: The generator that it was fitted with.

    Returns:
        The fit.

    Raises:
        InputError: If the file is not a fit, or belongs to another photo or generator.
    """
    path, photo = Path(path), read_photo(photo)
    arrays = load_npz(path, "fit", generator)
    if arrays is None:
        raise InputError(f"{path} is not a fit that flamejax wrote.")
    if arrays["photo"] != photo.hash_pixels():
        raise InputError(f"{path} is the fit of another photo. Fit this one again.")
    boxes = tuple(map(CropBox, *(arrays[key].tolist() for key in ("centres", "sides", "heights"))))
    weights = {name: array for name, array in arrays.items() if name.startswith("tuned.")}
    target = {"tuned": [generator.params["synthesis"] for _ in boxes if weights]}
    tuned = tuple(
        generator.replace(params=generator.params | {"synthesis": synthesis})
        for synthesis in restore_tree(weights, target, path)["tuned"]
    )
    face_count = int(arrays.get("face_count", 0))
    return Fit(photo, boxes, arrays["codes"], str(arrays["space"]), tuned, face_count)


class FitCache:
    """A directory of fits, each named by a hash of its photo, the weights and `settings`."""

    def __init__(self, directory: Path, model: Model, settings: str) -> None:
        self._directory, self._generator = directory, model.generator
        arrays, structure = jax.tree.flatten((model.generator, model.encoder, model.discriminator))
        self._key = hashlib.sha256(f"{settings}{structure}".encode())
        for array in arrays:
            self._key.update(np.ascontiguousarray(array).view(np.uint8).data)
        directory.mkdir(0o700, parents=True, exist_ok=True)  # A latent code identifies a face.

    def get(self, photo: Photo) -> Fit | None:
        """Return the fit of `photo`, or `None` if it is missing or corrupt."""
        if not (path := self._get_path(photo)).exists():
            return None
        try:
            fit = load_fit(path, photo, self._generator)
        except InputError as error:
            _log.warning(f"Fitting {photo.name} again. {error}")
            path.unlink(missing_ok=True)
            return None
        os.utime(path)
        return fit

    def put(self, fit: Fit) -> None:
        """Store `fit`. A large one evicts the least recently used large ones."""
        save_fit(path := self._get_path(fit.photo), fit, self._generator)
        if path.stat().st_size < _MIN_EVICTED_BYTES:
            return
        paths = self._directory.glob("[0-9a-f]" * 32 + ".fit.npz")
        entries = sorted(((x.stat(), x) for x in paths), key=lambda entry: -entry[0].st_mtime)
        total_bytes = 0
        for status, entry_path in entries:
            total_bytes += status.st_size
            if total_bytes > _MAX_CACHE_BYTES and status.st_size >= _MIN_EVICTED_BYTES:
                entry_path.unlink(missing_ok=True)

    def _get_path(self, photo: Photo) -> Path:
        key = self._key.copy()
        key.update(photo.hash_pixels().encode())
        return self._directory / f"{key.hexdigest()[:32]}.fit.npz"
