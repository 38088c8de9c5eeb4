"""Photos with segmentation masks: CelebAMask-HQ, 19-class label maps, or custom masks."""

import functools
import posixpath
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from flamejax.data.archives import Archive, Labels
from flamejax.data.labels import is_table_name, make_image_key
from flamejax.errors import InputError
from flamejax.imaging.photos import is_image_name

# Label maps number the classes from 1, in CelebAMask-HQ's order or in that of BiSeNet parsers.
_CLASS_ORDERS = (
    "skin nose eye_g l_eye r_eye l_brow r_brow l_ear r_ear mouth u_lip l_lip hair hat ear_r neck_l"
    " neck cloth",
    "skin l_brow r_brow l_eye r_eye eye_g l_ear r_ear ear_r nose mouth u_lip l_lip neck neck_l"
    " cloth hair hat",
)
_MASK_WORD_PATTERN = re.compile(
    r"(face|gt|seg)?(mask|label)(id|img|map)?s?|annos?|annot.*|segs?|segm.*|(face)?pars(e[dr]?|ing)s?",
    re.IGNORECASE,
)


class Segmented:
    """A directory or zip archive of aligned photos and their masks.

    The masks of `anna.jpg` are either `anna_PART.png` files or one label map, `anna.png`, under a
    directory whose name contains "mask" or "label". Leading zeros in file names are ignored.

    Args:
        path: The directory or zip archive.

    Raises:
        InputError: If `path` is neither, or no photo in it has a mask.
    """

    def __init__(self, path: str | Path) -> None:
        self.path, self._archive = Path(path), Archive(Path(path))
        images = list(filter(is_image_name, self._archive.names))
        root = posixpath.commonpath(images or [""])  # Ignore a root such as face-parsing/.
        masks = {name for name in images if _is_mask(name.removeprefix(root))}
        masks = masks or set(filter(_is_mask, images))  # Unless it also contains the masks.
        self.names = [name for name in images if name not in masks]
        indices = {_strip_zeros(make_image_key(name)): i for i, name in enumerate(self.names)}
        self._mask_files: list[dict[str, str]] = [{} for _ in self.names]
        self._label_maps: dict[int, str] = {}
        for name in masks:
            words = make_image_key(name).split("_")
            for stem_length in range(len(words), 0, -1):
                if (index := indices.get(_strip_zeros("_".join(words[:stem_length])))) is None:
                    continue
                if stem_length == len(words):
                    self._label_maps[index] = name
                else:
                    self._mask_files[index]["_".join(words[stem_length:])] = name
                break
        if not self._label_maps and not any(self._mask_files):
            raise InputError(
                f"{path} has no photo with a mask. For photos/anna.jpg, "
                "a mask is masks/anna_PART.png, or a label map masks/anna.png."
            )

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def labels(self) -> Labels:
        """A boolean array `(count,)` for each attribute. Empty if there is no label table."""
        has_table = any(map(is_table_name, self._archive.names))
        return self._archive.read_labels(self.names) if has_table else {}

    def read_photo(self, index: int) -> Image.Image:
        """Read the photo at `index` as sRGB."""
        return self._archive.read_photo(self.names[index])

    def list_masks(self, index: int) -> set[str]:
        """Return the names of the classes that the photo at `index` has masks for."""
        if index not in self._label_maps:
            return set(self._mask_files[index])
        return {self._class_names[n - 1] for n in np.unique(self._read_label_map(index)) if n}

    def read_mask(self, index: int, names: Collection[str], size: int) -> np.ndarray:
        """Read the union of the masks called `names`, as floats `(size, size)` in [0, 1]."""
        if index in self._label_maps:
            class_ids = [i for i, name in enumerate(self._class_names, 1) if name in names]
            masks = [np.isin(self._read_label_map(index), class_ids)]
        else:
            files = self._mask_files[index]
            masks = [self._read_binary_mask(files[name]) for name in names if name in files]
        images = (Image.fromarray(mask.astype(np.float32)) for mask in masks)
        resized = (np.asarray(x.resize((size, size), Image.Resampling.BILINEAR)) for x in images)
        return sum(resized, np.zeros((size, size), np.float32)).clip(0, 1)

    def _read_binary_mask(self, name: str) -> np.ndarray:
        """Threshold a mask: white on black, 1 on 0, or any color on a transparent background."""
        image = self._archive.read_image(name)
        rgba = image.convert("RGBA")
        pixels = np.asarray(rgba.getchannel("A"))
        if pixels.min() == 255:
            pixels = np.asarray(rgba.convert("L"))
        return pixels > pixels.max() / 2

    def _read_label_map(self, index: int) -> np.ndarray:
        image = self._archive.read_image(self._label_maps[index])
        class_ids = np.atleast_3d(np.asarray(image))[..., 0]
        if class_ids.max() > 18:
            raise InputError(
                f"{self.path / self._label_maps[index]} is not a label map with values 0 to 18. "
                "Name a single-class mask STEM_PART.png."
            )
        return class_ids

    @functools.cached_property
    def _class_names(self) -> list[str]:
        """The order in `_CLASS_ORDERS` that has the nose at its position in an aligned face."""
        label_maps = map(self._read_label_map, sorted(self._label_maps)[:9])
        nose_ids = [x[len(x) * 9 // 16, x.shape[1] // 2] for x in label_maps]
        orders = map(str.split, _CLASS_ORDERS)
        return max(orders, key=lambda order: nose_ids.count(order.index("nose") + 1))


def has_mask_word(name: str) -> bool:
    """Return whether a word of `name` denotes masks, as in "faceMasks" but not "damask"."""
    return any(map(_MASK_WORD_PATTERN.fullmatch, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)))


def _is_mask(name: str) -> bool:
    """Check two parent directories, as CelebAMask-HQ nests its masks. Ignore its root's name."""
    parents = PurePosixPath(name).parts[-3:-1]
    candidates = [x for x in parents if not re.fullmatch(r"celebamask-hq(?!.*mask).*", x.lower())]
    return name.lower().endswith(".png") and any(
        re.search("mask|label", x, re.IGNORECASE) or has_mask_word(x) for x in candidates
    )


def _strip_zeros(stem: str) -> str:
    return stem.lstrip("0")
