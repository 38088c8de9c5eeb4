"""Normalize hand-made drawings to the line drawings that the model was trained on."""

import dataclasses

import numpy as np

from advaejax.lines import STROKES, line_drawing
from flamejax import InputError, Photo, read_photo
from flamejax.alignment import AlignmentOptions
from flamejax.imaging import PhotoLike
from flamejax.typechecks import check_types

_MIN_CONTRAST = 0.03
_THRESHOLD = 0.018  # Higher than for photos, because a drawing's contrast is normalized.


@check_types
def read_drawing(path: PhotoLike, size: int = 64, aligned: bool = False) -> np.ndarray:
    """Read the face in a drawing as the model's line drawing.

    Args:
        path: A scan, a pencil sketch or lines on a transparent background.
        size: The output resolution. A drawing of exactly this resolution is treated as aligned.
        aligned: The drawing is already aligned, so face detection is skipped.

    Returns:
        Lines of -1 on +1, `(size, size, 1)`.

    Raises:
        InputError: If the drawing cannot be read, or has no detectable face or no lines.
    """
    return read_lines(read_photo(path), size, AlignmentOptions(aligned))[0]


def read_lines(drawing: Photo, size: int, alignment: AlignmentOptions) -> np.ndarray:
    """Return the line drawing of each face that `alignment` selects.

    A drawing of exactly `size` px is treated as aligned, because `draw_photos` outputs those.
    """
    if drawing.pixels.size == (size, size):
        alignment = dataclasses.replace(alignment, aligned=True)
    crops = alignment.align(drawing, "faces", size).crops
    return np.stack([_extract_lines(crop, drawing.name) for crop in crops])


def _extract_lines(crop: np.ndarray, name: str) -> np.ndarray:
    gray = crop.mean(-1, keepdims=True)
    dark, median, light = np.percentile(gray, [0.5, 50, 99.5])
    if light - dark < _MIN_CONTRAST:
        raise InputError(f"{name} shows no lines. On a transparent background, they must be dark.")
    if median - dark < (light - dark) / 4:  # Light lines on a dark background.
        gray, dark, light = -gray, -light, -dark
    gray = np.clip(2 * (gray - dark) / (light - dark) - 1, -1, 1, dtype=np.float32)
    if np.mean(np.abs(gray) < 0.4) < 0.01:  # Already binary: no shading or subpixel lines.
        return np.where(gray < 0, -1, 1).astype(np.float32)
    return np.asarray(line_drawing(gray.repeat(3, -1), _THRESHOLD, stroke=STROKES[0]))
