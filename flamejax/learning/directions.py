"""Learn a direction from image pairs: encode them, select those that agree, and estimate."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from flamejax.errors import InputError, require_between
from flamejax.files.networks import load_parser
from flamejax.imaging.photos import PhotoLike
from flamejax.latent.directions import (
    Direction,
    Layers,
    agreement,
    choose_pairs,
    estimate_direction,
    with_region,
)
from flamejax.latent.inversion import INVERSION_STEPS
from flamejax.learning.calibration import calibrate_strength
from flamejax.learning.encoded import (
    EncodedPairs,
    encode_pairs,
    estimate_from_best_pairs,
    refine_pairs,
)
from flamejax.learning.layers import measure_layers
from flamejax.learning.locality import LOCALIZATION_STEPS, localize_direction
from flamejax.learning.pairs.images import MAX_PAIRS, Pair
from flamejax.learning.pairs.photos import photo_pairs
from flamejax.learning.pairs.text import text_pairs
from flamejax.learning.regions import learn_region
from flamejax.model import Model
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types


class DirectionEstimate(NamedTuple):
    """A direction, with the pairs that it was estimated from."""

    direction: Direction
    """One edit, or styles along a leading axis."""
    pairs: EncodedPairs
    """The selected pairs, best first, or the first pair of each style."""
    cosines: np.ndarray
    """The cosine of each of those with its direction."""
    candidates: int
    """The number of pairs before selection."""


@check_types
def learn_direction(
    model: Model,
    photos_with: Sequence[PhotoLike],
    photos_without: Sequence[PhotoLike],
    *,
    layers: Layers | Literal["measure"] = None,
    keep: int | None = None,
    aligned: bool = False,
    localize: int = LOCALIZATION_STEPS,
    parser: Parser | None = None,
) -> Direction:
    """Learn an edit from about ten pairs of photos that differ in one attribute.

    Args:
        model: The model.
        photos_with: Paths, file objects, PIL images or uint8 arrays that have the attribute.
        photos_without: The counterpart of each, in the same order.
        layers: The layers that the edit may change, or "measure" to find them. By default, all.
        keep: Use only this many of the pairs that agree best.
        aligned: The photos are already cropped as the model's images are.
        localize: Steps of `localize_direction`, on a face model. 0 gives the paper's direction.
        parser: Finds the edit's region. By default, the bundled one.

    Returns:
        The direction, scaled so that strength 1 equals the pairs' change.

    Raises:
        InputError: If a photo cannot be aligned, or the halves of every pair are equal.
    """
    pairs = photo_pairs(model, photos_with, photos_without, aligned)
    return learn_from_pairs(
        model, pairs, layers=layers, keep=keep, localize=localize, parser=parser
    ).direction


@check_types
def learn_from_text(
    model: Model,
    text: str,
    neutral: str | None = None,
    *,
    layers: Layers = None,
    seed: int = 0,
    parser: Parser | None = None,
) -> Direction:
    """Learn an edit from a phrase, such as "red hair". It needs the extra [text].

    Args:
        model: The model.
        text: What the images should show after the edit.
        neutral: The prompt for unedited images. By default "a person" for faces, else "a photo".
        layers: The layers that the edit may change. By default, all.
        seed: Selects the generated images that it is learnt on.
        parser: Finds the edit's region. By default, the bundled one.

    Returns:
        The direction.

    Raises:
        InputError: If SigLIP cannot be downloaded, or the images do not approach `text`.
    """
    pairs = text_pairs(model, text, neutral, layers=layers, seed=seed, parser=parser)
    return learn_from_pairs(
        model, pairs, layers=layers, keep=10, localize=0, parser=parser
    ).direction


@check_types
def learn_from_pairs(
    model: Model,
    pairs: Iterable[Pair],
    *,
    layers: Layers | Literal["measure"] = None,
    keep: int | None = None,
    refine: int = INVERSION_STEPS,
    gain: float = 1.0,
    localize: int = LOCALIZATION_STEPS,
    keep_color: bool = False,
    parser: Parser | None = None,
) -> DirectionEstimate:
    """Learn an edit from pairs of aligned images, such as `make_pairs` gives.

    Args:
        model: The model.
        pairs: Two images `(size, size, 3)` in [-1, 1] each, the one with the attribute first.
        layers: As for `learn_direction`.
        keep: As for `learn_direction`.
        refine: Inversion steps for the selected pairs.
        gain: Strength 1 is this multiple of the pairs' change.
        localize: As for `learn_direction`.
        keep_color: As for `localize_direction`.
        parser: As for `learn_direction`.

    Returns:
        The direction, with the selected pairs and their cosines.

    Raises:
        InputError: If `pairs` is empty, or the halves of every pair are equal.
    """
    require_between(1, MAX_PAIRS, keep=1 if keep is None else keep)
    if model.encoder is None:  # Selecting among more pairs would require inverting them all.
        candidates = encode_pairs(model, itertools.islice(pairs, keep))
        indices = np.arange(len(candidates))
    else:
        candidates = encode_pairs(model, pairs)
        known_layers, pair_count = None if isinstance(layers, str) else layers, len(candidates)
        _, indices = estimate_from_best_pairs(candidates.latents, known_layers, keep or pair_count)
    selected = refine_pairs(model, candidates[indices], refine)
    resolved_layers = _resolve_layers(model, selected, layers)
    direction, order = estimate_from_best_pairs(selected.latents, resolved_layers, len(selected))
    selected, parser = selected[order], parser or load_parser()
    direction = _attach_region(model, direction, selected, parser)
    cosines = np.asarray(agreement(direction, *selected.latents))
    direction = gain * calibrate_strength(model.generator, direction, selected, parser)
    direction = localize_direction(model, direction, localize, keep_color=keep_color, parser=parser)
    return DirectionEstimate(direction, selected, cosines, len(candidates))


@check_types
def learn_styles(
    model: Model,
    pairs: Iterable[Pair],
    count: int,
    *,
    each: int = 10,
    refine: int = INVERSION_STEPS,
    layers: Layers | Literal["measure"] = None,
    gain: float = 1.0,
    localize: int = 0,
    parser: Parser | None = None,
) -> DirectionEstimate:
    """Estimate a direction for each run of pairs in one batched call, and select the most similar.

    A source that the encoder omits, such as rimless glasses, gives a dissimilar direction.

    Args:
        model: The model.
        pairs: As for `learn_from_pairs`, with those of one style consecutive.
        count: The number of styles to select.
        each: The number of pairs of one style.
        refine: Inversion steps for the selected pairs.
        layers: As for `learn_direction`.
        gain: As for `learn_from_pairs`.
        localize: Steps of `localize_direction` for each style.
        parser: As for `learn_direction`.

    Returns:
        A direction with a leading axis of up to `count`, for `fit_style_manifold`.

    Raises:
        InputError: If the number of pairs is zero, or not a multiple of `each`.
    """
    require_between(1, MAX_PAIRS, count=count, each=each)
    if model.encoder is None:
        candidates = encode_pairs(model, itertools.islice(pairs, count * each))
        candidates, refine = refine_pairs(model, candidates, refine), 0
    else:
        candidates = encode_pairs(model, pairs)
    if len(candidates) % each:
        raise InputError(f"{len(candidates)} pairs do not divide into styles of {each} pairs each.")
    resolved_layers, parser = _resolve_layers(model, candidates, layers), parser or load_parser()

    def estimate_styles(pairs: EncodedPairs) -> tuple[Direction, np.ndarray]:
        positive, negative = pairs.latents.reshape(2, -1, each, *pairs.latents.shape[2:])
        styles = estimate_direction(positive, negative, resolved_layers)
        return styles, np.asarray(agreement(styles, positive, negative)).mean(1)

    vectors = estimate_styles(candidates)[0].vector
    style_indices = np.asarray(choose_pairs(vectors, 0 * vectors, count=count))
    pair_indices = (each * style_indices[:, None] + np.arange(each)).ravel()
    selected = refine_pairs(model, candidates[pair_indices], refine)
    styles, cosines = estimate_styles(selected)
    styles = _attach_region(model, styles, selected[::each], parser)
    scales = [
        calibrate_strength(model.generator, style, selected[i * each :][:each], parser).scale
        for i, style in enumerate(styles)
    ]
    styles = gain * styles.replace(scale=jnp.stack(scales))
    styles = localize_direction(model, styles, localize, parser=parser)
    return DirectionEstimate(styles, selected[::each], cosines, len(candidates))


def _attach_region(
    model: Model, direction: Direction, pairs: EncodedPairs, parser: Parser
) -> Direction:
    if model.domain != "faces":
        return direction
    return with_region(direction, jnp.asarray(learn_region(pairs.images, parser)))


def _resolve_layers(model: Model, pairs: EncodedPairs, layers: Layers | str) -> Layers:
    if not isinstance(layers, str):
        return layers
    if layers != "measure":
        raise InputError(f'`layers` takes numbers, such as range(7), or "measure", not {layers!r}.')
    return measure_layers(model.generator, pairs)
