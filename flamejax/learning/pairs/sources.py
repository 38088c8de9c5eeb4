"""Make the pairs of a named attribute, as its `AttributeSpec` prescribes."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from flamejax.alignment.align import align_photo
from flamejax.attributes import ATTRIBUTES, CutPasteSpec, RecolorSpec, get_attribute
from flamejax.data.masks import Segmented
from flamejax.data.pseudo_labelled import PseudoLabelledDataset
from flamejax.errors import InputError, require_between
from flamejax.imaging.photos import PhotoLike, to_image
from flamejax.learning.pairs.cut_paste import make_background_pairs, make_cut_paste_pairs
from flamejax.learning.pairs.faces import FaceDataset
from flamejax.learning.pairs.generated import render_pair_images, sample_latents
from flamejax.learning.pairs.images import (
    MAX_PAIRS,
    PAIR_RESOLUTION,
    Pair,
    compute_centroid,
    resize_to_array,
)
from flamejax.learning.pairs.photometric import GLOBAL_TRANSFORMS, recolor
from flamejax.model import Model
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types

_CUT_PASTE_POOL_SIZE = 600  # One face in thirty has glasses or a hat.
_POOL_TRUNCATION = 0.9  # At 0.7, those are rarer still.
_MIRROR_POOL_FACTOR = 3
# With less yaw, a mirror image differs mostly in lighting. More cannot be warped into a photo.
_MIRROR_YAW = 0.03


@check_types
def make_pairs(
    model: Model,
    name: str,
    *,
    masks: Segmented | None = None,
    photos: Sequence[PhotoLike] | None = None,
    count: int = 100,
    each: int = 1,
    aligned: bool = False,
    seed: int = 0,
    parser: Parser | None = None,
) -> Iterator[Pair]:
    """Make pairs for an attribute from `masks`, from `photos`, or from generated images.

    Args:
        model: The model.
        name: The attribute, such as "smile". With `masks`, it may be any mask's name.
        masks: Photos with segmentation masks.
        photos: Photos without masks. These and generated faces are pseudo-labelled.
        count: The maximum number of source images of the attribute.
        each: The number of pairs from each source, for styles.
        aligned: The `photos` are already cropped as the model's images are.
        seed: Selects the pairs.
        parser: Segments images that have no masks. By default, the bundled one.

    Returns:
        An iterator of pairs of images `(256, 256, 3)`, the one with the attribute first.

    Raises:
        InputError: If `name` has no source of pairs, or the images lack a mask or label for it.
    """
    require_between(1, MAX_PAIRS, count=count, each=each)
    name, rng = name.casefold(), np.random.default_rng(seed)
    source = get_attribute(name).pairs or CutPasteSpec((name,), marker_mask=name)
    if each > 1 and not isinstance(source, CutPasteSpec):
        raise InputError(f"Styles need an attribute that is pasted, such as hair, unlike {name}.")
    data: FaceDataset | None = masks
    if data is None:
        if not can_make_pairs(name, model):
            supported = (key for key in sorted(ATTRIBUTES) if can_make_pairs(key, model))
            raise InputError(
                f"{name} needs `pairs` of your own, `masks`, or a phrase as `text`. "
                f"Without them, this model learns {', '.join(supported)}."
            )
        pool_size = count * (_MIRROR_POOL_FACTOR if source == "mirror" else 1)
        pool_size = _CUT_PASTE_POOL_SIZE if isinstance(source, CutPasteSpec) else pool_size
        if photos is None:
            w = sample_latents(model.generator, rng, pool_size, _POOL_TRUNCATION)
            images = render_pair_images(model.generator, w)
        else:
            selected = (photos[i] for i in rng.permutation(len(photos))[:pool_size].tolist())
            images = (align_photo(x, model.domain, PAIR_RESOLUTION, aligned) for x in selected)
        if transform := GLOBAL_TRANSFORMS.get(source):
            return ((transform(image), image) for image in images)
        title = "The set of generated images" if photos is None else "The set of photos"
        data = PseudoLabelledDataset(title, list(map(to_image, images)), parser)
    if isinstance(source, CutPasteSpec):
        return make_cut_paste_pairs(data, name, source, rng, count, each)
    if source in ("replace_background", "remove_background"):
        return make_background_pairs(data, rng, count, remove=source == "remove_background")
    return _make_transformed_pairs(data, source, rng.permutation(len(data)).tolist(), count)


def can_make_pairs(name: str, model: Model, masks: Segmented | None = None) -> bool:
    """Whether the attribute `name` has a source of pairs that works for `model` or `masks`."""
    source = get_attribute(name).pairs
    has_faces = masks is not None or model.domain == "faces"
    return source is not None if has_faces else source in GLOBAL_TRANSFORMS


def _make_transformed_pairs(
    data: FaceDataset, source: RecolorSpec | str, order: list[int], count: int
) -> Iterator[Pair]:
    """Pair each of `count` photos with a transformed copy of itself."""
    if isinstance(source, RecolorSpec):
        has_masks = (index for index in order if data.list_masks(index).issuperset(source.masks))
        order = list(itertools.islice(has_masks, count))
    elif source == "mirror":
        yaws = {index: _estimate_yaw(data, index) for index in order[: _MIRROR_POOL_FACTOR * count]}
        order = sorted(yaws, key=lambda index: abs(abs(yaws[index]) - _MIRROR_YAW))
    for index in order[:count]:
        image = resize_to_array(data.read_photo(index))
        if isinstance(source, RecolorSpec):
            mask = data.read_mask(index, source.masks, PAIR_RESOLUTION)
            yield recolor(image, mask, source.color), image
        elif source == "mirror":  # The positive half faces right, which gives the direction a sign.
            yield (image, image[:, ::-1]) if yaws[index] > 0 else (image[:, ::-1], image)
        else:
            yield GLOBAL_TRANSFORMS[source](image), image


def _estimate_yaw(data: FaceDataset, index: int) -> float:
    """Return the nose's offset to the right of the skin's centroid, as a fraction of the side."""
    nose, skin = (data.read_mask(index, [name], PAIR_RESOLUTION) for name in ("nose", "skin"))
    return (compute_centroid(nose) - compute_centroid(skin)).real
