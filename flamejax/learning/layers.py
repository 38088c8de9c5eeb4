"""Choose the layers that an edit changes: the paper's, the model's, or measured ones."""

import itertools
from collections.abc import Sequence

import numpy as np

from flamejax.attributes import get_attribute
from flamejax.learning.calibration import compute_pixel_changes, render_thumbnails
from flamejax.learning.encoded import EncodedPairs, estimate_from_best_pairs
from flamejax.model import Model
from flamejax.networks.generator import Generator

_MAX_PAIRS = 32
_MIN_EFFECT_FRACTION = 0.9  # Of the effect of all layers together.


def get_default_layers(model: Model, name: str) -> Sequence[int] | None:
    """Return the layers that are known to suit an attribute on `model`, or `None` for all.

    The paper's layers hold only for the 18-layer face generator. Any other model uses the layers of
    its existing edit called `name`.
    """
    if model.domain == "faces" and model.generator.config.code_shape[0] == 18:
        return get_attribute(name).layers
    edits = {key: manifold.styles for key, manifold in model.styles.items()} | model.directions
    return edits[name].layers if name in edits else None


def measure_layers(generator: Generator, pairs: EncodedPairs) -> Sequence[int]:
    """Of the ranges of whole resolutions with enough effect, return the most selective.

    An edit's effect is its change in pixels, projected on the pair's own difference. That needs no
    classifier, so it works for any attribute.
    """
    layer_count = generator.config.code_shape[0]
    boundaries = [0, *range(1, layer_count - 1, 2), layer_count]
    candidates = [range(start, stop) for start, stop in itertools.combinations(boundaries, 2)]
    w, expected = pairs.latents[1, :_MAX_PAIRS], compute_pixel_changes(pairs[:_MAX_PAIRS])
    before, effects, norms = render_thumbnails(generator, w), [], []
    for layers in candidates:
        direction, _ = estimate_from_best_pairs(pairs.latents, layers, len(pairs))
        change = render_thumbnails(generator, w + np.asarray(direction.offset)) - before
        effects.append(np.sum(change * expected))
        norms.append(np.linalg.norm(change))
    min_effect = _MIN_EFFECT_FRACTION * effects[candidates.index(range(layer_count))]
    selectivity = np.where(np.array(effects) >= min_effect, np.divide(effects, norms), -np.inf)
    return candidates[np.argmax(selectivity)]
