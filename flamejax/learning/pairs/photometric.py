"""Transform one image in [-1, 1] to make the positive half of a pair."""

from collections.abc import Callable, Sequence

import numpy as np


def relight(image: np.ndarray) -> np.ndarray:
    """Multiply by a horizontal gain ramp, as if lit from the image's right."""
    ramp = np.tanh(np.linspace(-3, 3, image.shape[1], dtype=np.float32))[:, None]
    return np.clip((image + 1) * (0.9 + 0.4 * ramp) - 1, -1, 1)


def darken(image: np.ndarray) -> np.ndarray:
    """Simulate night with a gamma curve that attenuates blue less than red."""
    return np.clip((image + 1) / 2, 0, 1) ** np.array([2.4, 2.2, 1.9], np.float32) - 1


def recolor(image: np.ndarray, mask: np.ndarray, color: Sequence[int] | np.ndarray) -> np.ndarray:
    """Give the area under `mask` an 8-bit sRGB `color`, modulated by the image's shading."""
    weights = mask[..., None]
    shading = ((image.mean(-1, keepdims=True).clip(-1, 1) + 1.2) / 2) ** 0.6
    shading *= weights.sum() / (np.sum(shading * weights) + 1e-6)
    recolored = np.clip(2 * shading * np.array([[color]], np.float32) / 255 - 1, -1, 1)
    return image + weights * (recolored - image)


GLOBAL_TRANSFORMS: dict[object, Callable[[np.ndarray], np.ndarray]] = {
    "relight": relight,
    "darken": darken,
}
"""The values of `AttributeSpec.pairs` that need no segmentation, and so suit any domain."""
