"""Find the segmentation classes that a set of pairs changes."""

import jax
import numpy as np

from flamejax.attributes import HEAD
from flamejax.compositing.regions import feather_mask, region_of
from flamejax.imaging.filters import blur, compute_absolute_difference, resize, smoothstep
from flamejax.imaging.photos import to_array
from flamejax.networks.parser import Parser, parse

_CHANGE_RANGE = (0.03, 0.1)  # A difference below the first value is codec noise.
_MIN_COVERAGE = 0.75  # Of the changed pixels.
_MIN_CHANGED_FRACTION = 0.6  # A class that changed this much is included even if others cover it.
_AREA_SMOOTHING_PIXELS = 25  # Discounts a class that the parser finds in only a few pixels.
_MAX_PAIRS = 30


def learn_region(images: np.ndarray, parser: Parser) -> np.ndarray:
    """Add classes in order of their changed fraction, until they cover most changed pixels.

    Args:
        images: Aligned faces `(2, pairs, size, size, 3)`, uint8.
        parser: Segments them.
    """
    pairs = to_array(images[:, :_MAX_PAIRS]).swapaxes(0, 1)
    analyses = (_analyze_pair(parser, pair) for pair in pairs)
    changed, areas, masks = map(np.stack, zip(*analyses, strict=True))
    total_areas = areas.sum((0, 1, 2)) + _AREA_SMOOTHING_PIXELS * len(pairs)
    fractions = np.sum(changed * areas, (0, 1, 2)) / total_areas
    region = fractions >= _MIN_CHANGED_FRACTION
    for class_index in np.argsort(-fractions):
        covered = masks[..., region].max(-1, keepdims=True, initial=0)
        if np.sum(changed * covered) >= _MIN_COVERAGE * changed.sum():
            break
        region[class_index] = True
    if region_of(["cheeks", "hair"]) @ region < 2:
        return region.astype(np.float32)
    # Lighting or pose changes the whole crop box, whose outline would be visible in a photo.
    return region_of(HEAD)


@jax.jit
def _analyze_pair(parser: Parser, pair: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return where a pair differs, each class's area in either half, and its feathered mask."""
    areas = smoothstep(parse(parser, pair).max(0), 0.3, 0.9)
    difference = resize(compute_absolute_difference(*pair), len(areas))
    return smoothstep(blur(difference, 1), *_CHANGE_RANGE), areas, feather_mask(areas)
