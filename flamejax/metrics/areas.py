"""Sharpness, leakage and ghosting, which match perception better than a classifier."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from PIL import Image, ImageDraw

from flamejax.alignment.detection import find_aligned_landmarks
from flamejax.typechecks import check_types

_RESOLUTION = 256  # Lengths in this module are in pixels of an aligned face at this resolution.
_BLUR_SIGMA = 1.5


class Area(NamedTuple):
    """The convex hull of a subset of dlib's 68 landmarks, dilated by `grow` pixels."""

    landmarks: Sequence[int]
    grow: float = 0
    outside: bool = False
    """Use the complement of the dilated hull."""

    def make_mask(self, face: Image.Image) -> np.ndarray:
        """Return the area's boolean mask `(256, 256)` in the aligned `face`."""
        points = find_aligned_landmarks(face)[list(self.landmarks)] * _RESOLUTION - (0.5 + 0.5j)
        corners = np.stack([points.real, points.imag], 1)
        corners = corners[scipy.spatial.ConvexHull(corners).vertices]
        canvas = Image.new("1", (_RESOLUTION, _RESOLUTION))
        ImageDraw.Draw(canvas).polygon(corners.round().ravel().tolist(), 1)
        inside = scipy.ndimage.distance_transform_edt(~np.asarray(canvas)) <= self.grow
        return inside != self.outside


@check_types
def detail(face: Image.Image, area: Area) -> float:
    """Measure the sharpness of a face in an area.

    Args:
        face: An aligned face. It is resized to 256 px.
        area: The pixels to average over.

    Returns:
        The mean absolute difference between the grayscale image and its Gaussian blur, in 8-bit
        pixel values.
    """
    gray = _to_pixels(face.convert("L"))
    high_pass = gray - scipy.ndimage.gaussian_filter(gray, _BLUR_SIGMA)
    return float(np.abs(high_pass)[area.make_mask(face)].mean())


@check_types
def spill(before: Image.Image, after: Image.Image, area: Area) -> float:
    """Measure an edit's leakage into an area that it should not change.

    Args:
        before: An aligned face, in which `area` is located. It is resized to 256 px.
        after: The edited face.
        area: The pixels to average over.

    Returns:
        The mean absolute difference between the images, in 8-bit pixel values.
    """
    return float(np.abs(_to_pixels(after) - _to_pixels(before))[area.make_mask(before)].mean())


@check_types
def ghosting(
    face: Image.Image, edited: Image.Image, before: Image.Image, after: Image.Image, area: Area
) -> float:
    """Measure how much of the outlines that an edit removes is still visible in a photo.

    Args:
        face: An aligned face, in which `area` is located. All images are resized to 256 px.
        edited: The face with the edit composited into it.
        before: The generator's rendering before the edit.
        after: Its rendering after the edit.
        area: The pixels to average over.

    Returns:
        The fraction of the gradient magnitude of `face` that remains in `edited`, weighted by its
        decrease from `before` to `after`. It is 1 if nothing changed, and lower is better.
    """
    original, remaining, source, target = (
        scipy.ndimage.gaussian_gradient_magnitude(_to_pixels(image.convert("L")), _BLUR_SIGMA)
        for image in (face, edited, before, after)
    )
    weights = np.maximum(source - target, 0) * area.make_mask(face) + 1e-9
    return float(np.sum(weights * np.minimum(remaining, original)) / np.sum(weights * original))


def _to_pixels(face: Image.Image) -> np.ndarray:
    return np.asarray(face.resize((_RESOLUTION, _RESOLUTION), Image.Resampling.LANCZOS), np.float32)
