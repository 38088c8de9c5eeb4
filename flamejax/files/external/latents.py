"""Parse directions and latent codes in third-party layouts."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from flamejax.errors import InputError, match_name
from flamejax.imaging.photos import is_image_name
from flamejax.latent.spaces import is_standard_normal
from flamejax.networks.generator import Generator, map_latents

_MAX_ELEMENTS = 1 << 30
# The keys under which projector scripts store a photo's latent code, latest stage first.
_W_KEYS = ("wp", "w_plus", "wplus", "ws", "w", "dlatents")
_LATENT_KEYS = (*_W_KEYS, "latent", "latents", "latent_in", "z")
# The words in a file name or a key that specify a latent space. DualStyleGAN's files are Z+.
_W_WORDS = {"w", "ws", "wp", "wplus", "dlatents"}
_Z_PLUS_WORDS = {"zp", "zplus", "exstyle", "instyle"}
_Z_WORDS = {"z", "zs", *_Z_PLUS_WORDS}
_log = logging.getLogger(__name__)


def parse_external_offset(
    contents: Any, path: Path, generator: Generator, key: str | None
) -> np.ndarray:
    """Return the offset `(layers, dim)` that `key` selects from `contents`."""
    shape = generator.config.code_shape
    if isinstance(contents, Mapping):
        contents = _extract_components(contents, shape, path)
    if isinstance(contents, Mapping):
        entries = _filter_array_entries(contents)
        if key is None and len(entries) != 1:
            entry_names = ", ".join(entries) or "no arrays"
            raise InputError(f"{path} contains {entry_names}. Select one: {path}:NAME.")
        if len(entries) == 1 and (key is None or (key.isdecimal() and key not in entries)):
            (contents,) = entries.values()
        else:
            contents, key = entries[match_name(key or "", entries, f"entry in {path}")], None
    offsets = to_latents(contents, shape, path)
    if key is None and len(offsets) != 1:
        raise InputError(f"{path} has {len(offsets)} directions. Select one by index: {path}:0.")
    return offsets[parse_index(key or "0", len(offsets), path)]


def _extract_components(contents: Mapping, shape: tuple[int, int], path: Path) -> Any:
    """Extract rosinality's closed-form factors or GANSpace's components, or return `contents`."""
    if "eigvec" in contents:
        return np.atleast_2d(_to_float_array(contents["eigvec"], path)).T[:, None]
    for names in (("comp", "std"), ("lat_comp", "lat_stdev")):  # e4e's keys, then GANSpace's.
        if all(name in contents for name in names):
            vectors, stds = (_to_float_array(contents[name], path) for name in names)
            break
    else:
        return contents
    metadata = {value for value in contents.values() if isinstance(value, str)}
    if metadata & {"Z", "activation"}:  # Values of "latent_space" and "edit_type".
        raise InputError(f"{path} contains an edit of Z or of activations. Export an edit of W.")
    if stds.size == 0 or vectors.size % stds.size:
        raise InputError(f"{path} does not have one standard deviation per component.")
    scaled = vectors.reshape(stds.size, 1, -1) * stds.reshape(-1, 1, 1)
    start, end = contents.get("edit_start", 0), contents.get("edit_end", shape[0])
    if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < min(end, shape[0])):
        raise InputError(f"{path} edits none of this generator's {shape[0]} layers.")
    layers = np.arange(shape[0])[:, None]
    return to_latents(scaled, shape, path) * ((start <= layers) & (layers < end))


def parse_external_latents(
    contents: Any, path: Path, generator: Generator
) -> tuple[list[str], np.ndarray]:
    """Return the names of the latent codes in `contents`, and the codes `(count, layers, dim)`."""
    is_collection = isinstance(contents, Mapping) and _find_latent_key(contents) is None
    entries = (_filter_array_entries(contents) if is_collection else {}) or {"": contents}
    names, latents, total_size, shape = [], [], 0, generator.config.code_shape
    is_z: dict[tuple, bool] = {}  # Entries with equal name words and shapes are in one space.
    for key, entry in entries.items():
        label = path.stem if is_image_name(key) else f"{path.stem} {key}"
        if isinstance(entry, Mapping) and (latent_key := _find_latent_key(entry)):
            entry = entry[latent_key]
            label = f"{label} {latent_key}" if latent_key.startswith("latent") else latent_key
        array, words = _to_float_array(entry, path), _split_words(label)
        is_one_code = array.shape == shape and (is_image_name(key) or words & _Z_PLUS_WORDS)
        if is_one_code or array.shape[-1:] == (math.prod(shape),):
            array = array.reshape(-1, *shape)
        if (group := (words, array.shape)) not in is_z:
            is_z[group] = _detect_z(array, words, path, generator)
        w = _map_z(array, generator) if is_z[group] else to_latents(array, shape, path)
        latents.append(w[-1:] if is_image_name(key) else w)  # ReStyle stores every iteration.
        if (total_size := total_size + w.size) > _MAX_ELEMENTS:
            raise _make_size_error(path)
        stem = PureWindowsPath(key).stem if len(entries) > 1 or is_image_name(key) else path.stem
        count = len(latents[-1])
        names += [stem] if count == 1 else [f"{stem}-{index}" for index in range(count)]
    if any(is_z.values()):
        _log.warning("%s contains Z codes, which are mapped to W.", path)
    return names, np.concatenate(latents)


def _filter_array_entries(contents: Mapping) -> dict[str, Any]:
    """Return the entries of `contents` that can contain arrays, omitting scalar metadata."""
    container_types = np.ndarray | list | tuple | Mapping
    return {str(key): x for key, x in contents.items() if isinstance(x, container_types)}


def _find_latent_key(record: Mapping) -> str | None:
    return next((key for key in _LATENT_KEYS if key in record), None)


def _split_words(label: str) -> frozenset[str]:
    return frozenset(re.split(r"[\W\d_]+", re.sub(r"z(\+|[\W_]plus)", "zplus ", label.lower())))


def _detect_z(array: np.ndarray, words: frozenset[str], path: Path, generator: Generator) -> bool:
    """Return whether `array` holds Z or Z+ codes, from its name's `words` or its statistics."""
    config, layers = generator.config, generator.config.code_shape[0]
    if words & _W_WORDS:
        return False
    is_named_z = bool(words & _Z_WORDS)
    has_z_shape = array.shape[-1:] == (config.z_dim,) and array.shape[1:-1] in ((), (1,), (layers,))
    if not (array.size and has_z_shape):
        if is_named_z:
            raise InputError(
                f"{path} is named as Z codes, but does not have the shape (count, {config.z_dim}) "
                f"or (count, {layers}, {config.z_dim}). For W codes, add a w to its name."
            )
        return False
    if not (is_named_z or is_standard_normal(generator, array.reshape(-1, config.z_dim))):
        return False
    if not is_named_z and array.ndim == 2 and (len(array) == layers or not _is_w_batch(array)):
        raise InputError(
            f"{path} has the shape {array.shape} of a W+ code, but the values of Z codes. "
            "Specify the latent space with a z, a zplus or a w in its name, as in faces_z.npy."
        )
    if config.classes:
        raise InputError(f"{path} contains Z codes, but the model is conditional. Save them as W.")
    return True


def _map_z(z: np.ndarray, generator: Generator) -> np.ndarray:
    """Map Z codes, or each row of Z+ codes `(count, layers, z_dim)`, to W+."""
    layers, dim = generator.config.code_shape
    w = np.asarray(map_latents(generator, z.reshape(-1, z.shape[-1]))[:, 0])
    w = w.reshape(-1, z.shape[1] if z.ndim == 3 else 1, dim)
    return np.broadcast_to(w, (len(w), layers, dim))


def parse_index(key: str, count: int, path: Path) -> int:
    if not (key.isdecimal() and len(key) < 20 and int(key) < count):
        raise InputError(f"{path} has no index {key!r}; expected 0 to {count - 1}.")
    return int(key)


def _to_float_array(values: Any, path: Path) -> np.ndarray:
    count, first, depth = 1, values, 0
    while isinstance(first, list | tuple) and first and depth < 64:  # Pickled lists can alias.
        count, first, depth = count * len(first), first[0], depth + 1
    if count * getattr(first, "size", 1) > _MAX_ELEMENTS:
        raise _make_size_error(path)
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, np.float32)
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"{path} does not contain an array of numbers.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{path} contains values that are not finite.")
    return array


def _make_size_error(path: Path) -> InputError:
    return InputError(f"{path} contains more than {_MAX_ELEMENTS:,} values. Split it.")


def to_latents(values: Any, shape: tuple[int, int], path: Path) -> np.ndarray:
    """Reshape W or W+ `values`, which may be flattened, to `(count, layers, dim)`."""
    array, (layers, dim) = _to_float_array(values, path), shape
    if array.size and (array.shape[-2:] == shape or array.shape[-1:] == (math.prod(shape),)):
        return array.reshape(-1, layers, dim)
    row_count = array.shape[-2] if array.ndim > 1 else 1
    if array.size and array.shape[-1:] == (dim,) and (row_count == 1 or _is_w_batch(array)):
        return np.broadcast_to(array.reshape(-1, 1, dim), (array.size // dim, layers, dim))
    raise InputError(
        f"{path} has the shape {array.shape}, but this generator's latent codes are {shape}. Use "
        f"the model that it was computed for or, for several W codes, the shape (count, 1, {dim})."
    )


def _is_w_batch(array: np.ndarray) -> bool:
    """Return whether `array` is 2-D and its row count is not the layer count of a W+ code."""
    return array.ndim == 2 and len(array) not in range(8, 21, 2)
