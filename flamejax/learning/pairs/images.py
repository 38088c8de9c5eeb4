"""Operations on the aligned images and masks that pairs are made from."""

import numpy as np
import scipy
from PIL import Image

from flamejax.imaging.photos import to_array

Pair = tuple[np.ndarray, np.ndarray]
"""An aligned image with the attribute (positive) and one without it (negative), in [-1, 1]."""

PAIR_RESOLUTION = 256  # The input resolution of the official encoders.
MAX_PAIRS = 2000


def resize_to_array(image: Image.Image, resolution: int = PAIR_RESOLUTION) -> np.ndarray:
    return to_array(image.resize((resolution, resolution), Image.Resampling.LANCZOS))


def dilate_and_feather(mask: np.ndarray, dilation: float) -> np.ndarray:
    """Turn a mask `(size, size)` into `(size, size, 1)`. `dilation` is a fraction of the side."""
    dilated = scipy.ndimage.distance_transform_edt(mask < 0.25) <= dilation * len(mask)
    dilated = (dilated * mask.any()).astype(np.float32)
    return scipy.ndimage.gaussian_filter(dilated, 0.01 * len(mask))[..., None]


def compute_centroid(mask: np.ndarray) -> complex:
    """Return x + iy, from 0 to 1 + 1j. An empty mask gives the image's center."""
    y, x = np.add(scipy.ndimage.center_of_mass(mask + 1e-9), 0.5) / len(mask)
    return complex(x, y)
