"""Areas and colors of the faces in a dataset with masks."""

from collections.abc import Callable

import numpy as np

from flamejax.attributes import LIP_MASKS, MOUTH_MASKS
from flamejax.data.masks import Segmented
from flamejax.data.pseudo_labelled import PseudoLabelledDataset
from flamejax.learning.pairs.images import PAIR_RESOLUTION, resize_to_array

FaceDataset = Segmented | PseudoLabelledDataset

STATISTICS_RESOLUTION = 128
_SKIN_TONE_MASKS = {"skin", "nose", "neck", "eye_g", *LIP_MASKS}  # Skin shows through lenses.


def make_area_mask(
    data: FaceDataset, index: int, area: str | None, resolution: int = PAIR_RESOLUTION
) -> np.ndarray | int:
    """Mask the area "forehead" or "below_nose" of a face. `None` is the whole image."""
    if area == "forehead":  # For bangs. All of the hair would transfer its color and length too.
        y, x = np.mgrid[:resolution, :resolution] / resolution
        return (np.abs(x - 0.5) < 0.24) & (y > 0.14) & (y < 0.5)
    if area == "below_nose":
        nose_rows = np.flatnonzero(data.read_mask(index, ["nose"], resolution).any(1))
        below = np.arange(resolution)[:, None] > nose_rows.max(initial=resolution // 2)
        return below * (1 - data.read_mask(index, MOUTH_MASKS, resolution))
    return 1


def compute_mean_color(data: FaceDataset, index: int, mask: np.ndarray) -> np.ndarray:
    """Average a photo under `mask`, or over all pixels if `mask` is empty."""
    pixels = resize_to_array(data.read_photo(index), len(mask)).reshape(-1, 3)
    return np.average(pixels, 0, mask.ravel() + 1e-9)


def measure_skin_tone(data: FaceDataset, index: int) -> np.ndarray | None:
    """Return the mean color of visible skin above any beard, with black at 0, if there is any."""
    skin = _read_visible_mask(data, index, {"skin"}, STATISTICS_RESOLUTION)
    skin *= 1 - make_area_mask(data, index, "below_nose", STATISTICS_RESOLUTION)
    return compute_mean_color(data, index, skin) + 1.01 if skin.any() else None


def make_tone_matcher(data: FaceDataset, index: int) -> Callable[[np.ndarray | None], np.ndarray]:
    """Make a function from another face's skin tone to this photo with its skin in that tone."""
    photo, source_tone = resize_to_array(data.read_photo(index)), measure_skin_tone(data, index)
    skin = _read_visible_mask(data, index, _SKIN_TONE_MASKS, PAIR_RESOLUTION)[..., None]

    def match_tone(tone: np.ndarray | None) -> np.ndarray:
        if source_tone is None or tone is None:
            return photo
        matched = photo + skin * (photo + 1) * (tone / source_tone - 1)
        return np.minimum(matched, 1, dtype=np.float32)

    return match_tone


def _read_visible_mask(
    data: FaceDataset, index: int, names: set[str], resolution: int
) -> np.ndarray:
    """Subtract all other masks, because CelebAMask-HQ's skin continues beneath them."""
    others = data.read_mask(index, data.list_masks(index) - names, resolution)
    return np.minimum(data.read_mask(index, names, resolution), 1 - others)
