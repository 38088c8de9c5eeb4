"""Make pairs by pasting masked areas of one photo onto another (FLAME, section 3.1)."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import scipy

from flamejax.attributes import ATTRIBUTES, MOUTH_MASKS, CutPasteSpec
from flamejax.errors import InputError
from flamejax.learning.pairs.faces import (
    STATISTICS_RESOLUTION,
    FaceDataset,
    compute_mean_color,
    make_area_mask,
    make_tone_matcher,
    measure_skin_tone,
)
from flamejax.learning.pairs.images import (
    PAIR_RESOLUTION,
    Pair,
    compute_centroid,
    dilate_and_feather,
    resize_to_array,
)

_TARGET_POOL_SIZE = 200
_NARROWEST_POOL_FACTOR = 20
# In a matching cost whose coordinates are fractions of the image's side.
_COLOR_WEIGHT, _REUSE_PENALTY, _SAME_PHOTO_PENALTY = 0.2, 0.01, 10
_MIN_CLEAR_LENS_BRIGHTNESS = 0.55  # As a fraction of the skin's.


def make_cut_paste_pairs(
    data: FaceDataset,
    name: str,
    spec: CutPasteSpec,
    rng: np.random.Generator,
    source_count: int,
    pairs_per_source: int,
) -> Iterator[Pair]:
    """Paste the attribute `name` from up to `source_count` photos onto their closest targets."""
    find_photos = functools.partial(_find_photos, data, name, spec, rng.permutation(len(data)))
    if spec.narrowest:
        sources = find_photos(True, source_count * _NARROWEST_POOL_FACTOR)
        masks = (data.read_mask(index, spec.masks, STATISTICS_RESOLUTION) for index in sources)
        count = min(source_count, -(-len(sources) // _NARROWEST_POOL_FACTOR))
        sources = [sources[i] for i in np.argsort(list(map(_compute_aspect_ratio, masks)))[:count]]
    else:
        sources = find_photos(True, source_count)
    targets = find_photos(False, _TARGET_POOL_SIZE)

    get_features = functools.cache(functools.partial(_extract_features, data, name, spec))
    get_skin_tone = functools.cache(functools.partial(measure_skin_tone, data))
    use_counts = np.zeros(len(targets))
    for source in sources:
        costs = np.linalg.norm([get_features(x) - get_features(source) for x in targets], axis=1)
        costs += _REUSE_PENALTY * use_counts + _SAME_PHOTO_PENALTY * np.equal(targets, source)
        mask = data.read_mask(source, spec.masks, PAIR_RESOLUTION)
        mask = dilate_and_feather(mask * make_area_mask(data, source, spec.area), spec.dilation)
        match_tone = make_tone_matcher(data, source)
        ranking = np.argsort(costs)[: np.sum(costs < _SAME_PHOTO_PENALTY) or 1]
        for index in np.resize(ranking, pairs_per_source):
            use_counts[index] += 1
            target = resize_to_array(data.read_photo(targets[index]))
            pasted = target + mask * (match_tone(get_skin_tone(targets[index])) - target)
            yield (target, pasted) if spec.inverted else (pasted, target)


def make_background_pairs(
    data: FaceDataset, rng: np.random.Generator, pair_count: int, remove: bool
) -> Iterator[Pair]:
    """Paste each photo's foreground, the union of its masks, onto black or one other background."""
    masked = (index for index in rng.permutation(len(data)).tolist() if data.list_masks(index))
    foregrounds = {
        index: data.read_mask(index, data.list_masks(index), PAIR_RESOLUTION)
        for index in itertools.islice(masked, pair_count + 1)
    }
    background = np.full((PAIR_RESOLUTION, PAIR_RESOLUTION, 3), -1, np.float32)
    if not remove:  # Take the photo with the most background, and inpaint its foreground.
        source = min(foregrounds, key=lambda index: foregrounds[index].sum())
        covered = dilate_and_feather(foregrounds.pop(source), 0.03)[..., 0] > 0.1
        _, (y, x) = scipy.ndimage.distance_transform_edt(covered, return_indices=True)
        background = resize_to_array(data.read_photo(source))[y, x]
    for index, foreground in itertools.islice(foregrounds.items(), pair_count):
        photo = resize_to_array(data.read_photo(index))
        yield background + dilate_and_feather(foreground, 0) * (photo - background), photo


def _find_photos(
    data: FaceDataset,
    name: str,
    spec: CutPasteSpec,
    order: np.ndarray,
    is_source: bool,
    max_count: int,
) -> list[int]:
    """List the first indices in `order` that qualify as sources, or as targets."""

    def qualifies(index: int) -> bool:
        masks = data.list_masks(index)
        if not is_source:
            return spec.marker_mask not in masks
        has_mask = not masks.isdisjoint([spec.marker_mask] if spec.marker_mask else spec.masks)
        return has_mask and (not spec.lenses or _classify_lenses(data, index) == spec.lenses)

    labels = spec.source_labels if is_source else spec.target_labels
    labelled = order[_match_labels(data, labels, name)[order]]
    if indices := list(itertools.islice(filter(qualifies, labelled), max_count)):
        return indices
    mask_name = spec.marker_mask or spec.masks[0]
    condition = f"with a mask for {mask_name!r}" if is_source else f"to paste {name} onto"
    condition += f" and the labels {', '.join(labels)}" if labels else ""
    condition += f" and {spec.lenses} lenses" if is_source and spec.lenses else ""
    supported = (key for key, x in ATTRIBUTES.items() if isinstance(x.pairs, CutPasteSpec))
    raise InputError(
        f"{data.path} has no photo {condition}. Pass `masks` that have one, "
        f"as CelebAMask-HQ does for {', '.join(supported)}."
    )


def _extract_features(data: FaceDataset, name: str, spec: CutPasteSpec, index: int) -> np.ndarray:
    """Return what a source and its target should share: nose and mouth positions, labels, color."""
    masks = (data.read_mask(index, x, STATISTICS_RESOLUTION) for x in (["nose"], MOUTH_MASKS))
    features = [*map(compute_centroid, masks)]
    features += [_match_labels(data, (label,), name)[index] for label in spec.matched_labels]
    if spec.match_color:
        mask = data.read_mask(index, spec.masks, STATISTICS_RESOLUTION)
        features += [*_COLOR_WEIGHT * compute_mean_color(data, index, mask)]
    return np.array(features)


def _match_labels(data: FaceDataset, labels: tuple[str, ...], attribute: str) -> np.ndarray:
    matches = np.ones(len(data), bool)
    for label in labels:
        if (name := label.removeprefix("-")) not in data.labels:
            raise InputError(f"{data.path} needs a label table with {name!r} to learn {attribute}.")
        matches &= data.labels[name] == (name == label)
    return matches


def _classify_lenses(data: FaceDataset, index: int) -> str:
    size = STATISTICS_RESOLUTION
    gray = np.asarray(data.read_photo(index).convert("L").resize((size, size)))
    glasses, skin = (data.read_mask(index, [name], size) > 0.5 for name in ("eye_g", "skin"))
    if not (glasses.any() and (skin & ~glasses).any()):
        return "clear"
    threshold = _MIN_CLEAR_LENS_BRIGHTNESS * np.median(gray[skin & ~glasses])
    return "dark" if np.median(gray[glasses]) < threshold else "clear"


def _compute_aspect_ratio(mask: np.ndarray) -> float:
    """Divide a mask's mean height by its width."""
    return float(mask.sum() / max(1, mask.any(0).sum()) ** 2)
