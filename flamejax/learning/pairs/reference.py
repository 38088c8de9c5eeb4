"""Make one pair by transferring an attribute from a reference image to a face."""

import dataclasses
import functools

import numpy as np
from jax.typing import ArrayLike

from flamejax.alignment.align import align_photo
from flamejax.attributes import ATTRIBUTES, ReferenceSpec
from flamejax.compositing.regions import region_of
from flamejax.data.pseudo_labelled import PseudoLabelledDataset
from flamejax.errors import InputError, match_name
from flamejax.imaging.photos import PhotoLike, read_photo, to_image
from flamejax.learning.pairs.faces import make_area_mask, make_tone_matcher, measure_skin_tone
from flamejax.learning.pairs.images import (
    PAIR_RESOLUTION,
    Pair,
    compute_centroid,
    dilate_and_feather,
    resize_to_array,
)
from flamejax.learning.pairs.photometric import recolor
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types

_SPECS = {name: spec.reference for name, spec in ATTRIBUTES.items() if spec.reference}
_MIN_HAIR_AREA = 0.03  # As a fraction of the image.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ReferenceImage:
    """An aligned face, and the attribute that is to be transferred from it."""

    attribute: str
    dataset: PseudoLabelledDataset
    """Holds the face as its only photo."""

    def __repr__(self) -> str:
        return f"ReferenceImage({self.attribute!r}, {self.dataset.path!r})"

    @property
    def spec(self) -> ReferenceSpec:
        return _SPECS[self.attribute]

    @property
    def region(self) -> np.ndarray:
        return region_of(self.spec.region)

    @functools.cached_property
    def mask(self) -> np.ndarray:
        mask = self.dataset.read_mask(0, self.spec.masks, PAIR_RESOLUTION)
        return mask * make_area_mask(self.dataset, 0, self.spec.area)


@check_types
def read_example(
    photo: PhotoLike, part: str, aligned: bool = False, *, parser: Parser | None = None
) -> ReferenceImage:
    """Read a reference image, which `edit_photo` accepts as an edit.

    Args:
        photo: A portrait.
        part: What to transfer: "glasses", "beard" or "hat", or the color of "hair" or "lips".
        aligned: The photo is already cropped as the model's images are.
        parser: Segments the photo. By default, the bundled one.

    Returns:
        The aligned face with that attribute's mask.

    Raises:
        InputError: If the photo has no face, or the face lacks `part`.
    """
    name, photo = match_name(part, _SPECS, "part to take from an example"), read_photo(photo)
    face = to_image(align_photo(photo, "faces", PAIR_RESOLUTION, aligned))
    dataset, spec = PseudoLabelledDataset(photo.name, [face], parser), ATTRIBUTES[name]
    reference = ReferenceImage(name, dataset)
    if reference.spec.area:  # The parser has no class for it, so the classifier decides.
        is_present = dataset.labels[spec.label or name][0] == (spec.label_sign > 0)
    else:
        is_present = dataset.list_masks(0).issuperset(reference.spec.masks)
    if not is_present or (name == "hair" and reference.mask.mean() < _MIN_HAIR_AREA):
        raise InputError(f"{photo.name} shows no {name} that can be found. Pass another example.")
    return reference


def make_reference_pair(reference: ReferenceImage, image: ArrayLike, parser: Parser | None) -> Pair:
    """Return an aligned `image` with and without the reference's attribute."""
    spec, dataset = reference.spec, PseudoLabelledDataset("The face", [to_image(image)], parser)
    face = resize_to_array(dataset.read_photo(0))
    if spec.color_only:
        face_mask = dataset.read_mask(0, spec.masks, PAIR_RESOLUTION)
        return _transfer_color(face, face_mask, reference), face
    shift = PAIR_RESOLUTION * (_find_anchor(dataset, spec) - _find_anchor(reference.dataset, spec))
    source = make_tone_matcher(reference.dataset, 0)(measure_skin_tone(dataset, 0))
    source, mask = (
        np.roll(x, (round(shift.imag), round(shift.real)), (0, 1)) for x in (source, reference.mask)
    )
    if spec.area:
        mask = mask * dataset.read_mask(0, spec.masks, PAIR_RESOLUTION)
    return face + dilate_and_feather(mask, spec.dilation) * (source - face), face


def _find_anchor(dataset: PseudoLabelledDataset, spec: ReferenceSpec) -> complex:
    if spec.anchor_mask is None:
        return 0
    return compute_centroid(dataset.read_mask(0, [spec.anchor_mask], PAIR_RESOLUTION))


def _transfer_color(face: np.ndarray, mask: np.ndarray, reference: ReferenceImage) -> np.ndarray:
    """`recolor` also flattens shading, which subtracting a recoloring to the same color cancels."""

    def recolor_like(source: np.ndarray, source_mask: np.ndarray) -> np.ndarray:
        color = np.average(source, (0, 1), (source_mask > 0.5) + 1e-9)
        return recolor(face, mask, 127.5 * (1 + color))

    source = resize_to_array(reference.dataset.read_photo(0))
    return np.clip(face + recolor_like(source, reference.mask) - recolor_like(face, mask), -1, 1)
