"""Select the crop boxes of a photo that are a model's inputs."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from flamejax.alignment.crop_box import CAR_HEIGHT, CropBox, compute_face_box
from flamejax.alignment.detection import MissingDetectorError, detect_faces, has_unaligned_face
from flamejax.batching import prefetch_map
from flamejax.errors import InputError, require_between
from flamejax.imaging.photos import Photo, PhotoLike, read_photo, to_array
from flamejax.model import Domain
from flamejax.typechecks import check_types

_log = logging.getLogger(__name__)


class AlignedPhoto(NamedTuple):
    """A photo with its crop boxes and their aligned crops."""

    photo: Photo
    boxes: tuple[CropBox, ...]
    crops: np.ndarray
    """`(boxes, size, size, 3)`."""
    face_count: int
    """The number of crop boxes that `boxes` were selected from."""


@dataclasses.dataclass(frozen=True)
class AlignmentOptions:
    """How to select the crop boxes of a photo."""

    aligned: bool = False
    """Skip face detection: the photos are already aligned like the model's images."""
    face: int | Literal["all"] = 1
    """Which face to edit, numbered from 1 by decreasing size, or all of them."""

    def __post_init__(self) -> None:
        if self.face != "all":
            require_between(1, 1000, face=self.face)

    def align(self, photo: PhotoLike, domain: Domain | None, size: int) -> AlignedPhoto:
        """Select among the crop boxes from `find_frames`, and crop each at `size` px."""
        photo = read_photo(photo)
        detected = find_frames(photo, domain, self.aligned)
        boxes = self.select_boxes(photo, detected)
        crops = np.stack([crop_photo(photo, box, size) for box in boxes])
        return AlignedPhoto(photo, boxes, crops, len(detected))

    def select_boxes(self, photo: Photo, boxes: Sequence[CropBox]) -> tuple[CropBox, ...]:
        """Select `face` from the crop boxes of `photo`, or raise `InputError`."""
        if self.face == "all":
            return tuple(boxes)
        if self.face > len(boxes):
            raise InputError(f"{photo.name} has no face number {self.face}: {len(boxes)} detected.")
        self.warn_other_faces(photo, len(boxes))
        return (boxes[self.face - 1],)

    def warn_other_faces(self, photo: Photo, count: int) -> bool:
        """Log a warning if only the largest of `count` faces is selected. Return whether it did."""
        if should_warn := count > 1 and self.face == 1:
            _log.warning(
                f"{photo.name} has {count} faces. Using the largest: "
                '`face=2` selects the second largest, and `face="all"` selects all.'
            )
        return should_warn


@check_types
def find_frames(photo: PhotoLike, domain: Domain | None, aligned: bool = False) -> list[CropBox]:
    """Find the crop boxes of a photo that a model of `domain` can edit.

    Args:
        photo: The photo.
        domain: "faces" detects and aligns faces, "cars" letterboxes the center, and "other" selects
            the central square.
        aligned: Whether the photo is already aligned like the model's images.

    Returns:
        At least one crop box, in order of decreasing size.

    Raises:
        InputError: If the photo cannot be read, no face is detected or dlib is missing; if `domain`
            is `None` without `aligned`; or if `aligned` is set, except for cars, and the photo is
            not square or shows an unaligned face.
    """
    return _find_boxes(read_photo(photo), domain, aligned)


def _find_boxes(
    photo: Photo, domain: Domain | None, aligned: bool, only_largest: bool = False
) -> list[CropBox]:
    width, height = size = photo.pixels.size
    is_square = abs(width - height) <= 1
    if domain == "cars":
        return [CropBox.centered(size, 1 if aligned and is_square else CAR_HEIGHT)]
    if aligned and not is_square:
        raise InputError(
            f"{photo.name} is {width}x{height}, but an aligned photo is square. Drop `aligned`."
        )
    if aligned and domain == "faces" and has_unaligned_face(photo.to_srgb()):
        raise InputError(
            f"{photo.name} has a face, but not at the aligned position. Drop `aligned`."
        )
    if aligned or domain == "other":
        return [CropBox.centered(size)]
    if domain is None:
        raise InputError(
            f"{photo.name} cannot be aligned, because the model has no domain. "
            "Pass `aligned=True` if it is already cropped, or port the model with a `domain`."
        )
    if boxes := find_face_boxes(photo.to_srgb(), only_largest, allow_low_score=True):
        return boxes
    raise InputError(
        f"{photo.name} has no face that can be detected. Rotate it upright or crop it, "
        "or pass `aligned=True` if it is already an aligned face."
    )


def find_face_boxes(
    image: Image.Image, only_largest: bool = False, allow_low_score: bool = False
) -> list[CropBox]:
    """Find the crop box of each face from `detect_faces`, in order of decreasing size."""
    return [
        compute_face_box(landmarks)
        for landmarks in detect_faces(image, only_largest, allow_low_score)
    ]


def crop_photo(photo: Photo, box: CropBox, resolution: int) -> np.ndarray:
    """Crop `box` as a network input: sRGB floats `(resolution, resolution, 3)`."""
    return to_array(photo.to_srgb(box.cut(photo.pixels, resolution)))


@check_types
def align_photo(
    photo: PhotoLike, domain: Domain | None, size: int, aligned: bool = False
) -> np.ndarray:
    """Crop a photo to its largest crop box.

    Args:
        photo: The photo.
        domain: As for `find_frames`.
        size: The output resolution, in pixels.
        aligned: As for `find_frames`.

    Returns:
        sRGB floats in [-1, 1], `(size, size, 3)`.

    Raises:
        InputError: As for `find_frames`.
    """
    photo = read_photo(photo)
    return crop_photo(photo, _find_boxes(photo, domain, aligned, only_largest=True)[0], size)


@check_types
def map_photos[Result](
    function: Callable[[Photo], Result], photos: Iterable[PhotoLike]
) -> Iterator[Result | InputError]:
    """Read each photo and apply `function` to it, with prefetching on a thread pool.

    Args:
        function: Called with each decoded photo.
        photos: The photos, consumed lazily.

    Returns:
        An iterator over each photo's result, or the `InputError` that it raised, in input order.

    Raises:
        InputError: During iteration, if `function` needs dlib and it is not installed.
    """

    def process_photo(photo: PhotoLike) -> Result | InputError:
        try:
            return function(read_photo(photo))
        except MissingDetectorError:
            raise
        except InputError as error:
            return error

    return prefetch_map(process_photo, photos)


def unwrap_result[Result](results: Iterable[Result | InputError]) -> Result:
    """Extract the result for a single photo.

    Args:
        results: Exactly one result or error, as from `map_photos`.

    Returns:
        The result.

    Raises:
        InputError: The item itself, if it is an error.
    """
    (result,) = results
    if isinstance(result, InputError):
        raise result
    return result
