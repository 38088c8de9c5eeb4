"""Pairs of the user's photos."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from flamejax.alignment.align import crop_photo, find_frames
from flamejax.errors import InputError
from flamejax.imaging.photos import PhotoLike, list_images, read_photo
from flamejax.learning.pairs.images import MAX_PAIRS, PAIR_RESOLUTION, Pair
from flamejax.model import Model
from flamejax.typechecks import check_types

_MAX_BOX_SHIFT = 0.04  # As a fraction of the side. Retouching moves landmarks by less.


def list_pair_files(directory: Path) -> list[tuple[Path, Path]]:
    """Match the photos in `with/` and `without/` by stem, ignoring letter case."""
    children = {child.name.casefold(): child for child in directory.iterdir() if child.is_dir()}
    halves: dict[str, dict[str, Path]] = {"with": {}, "without": {}}
    for half, paths in halves.items():
        for path in list_images(children[half]) if half in children else ():
            if (first := paths.setdefault(path.stem.casefold(), path)) != path:
                raise InputError(f"{first} and {path} have one stem. Rename or remove one.")
    for (_, paths), (other_half, other_paths) in itertools.permutations(halves.items()):
        for stem in sorted(paths.keys() - other_paths.keys()):
            raise InputError(
                f"{paths[stem]} has no counterpart in {directory / other_half}. "
                "Add one or remove it."
            )
    if not halves["with"]:
        raise InputError(
            f"{directory} needs the directories with/ and without/, with photos of the same names."
        )
    return [(path, halves["without"][stem]) for stem, path in halves["with"].items()]


@check_types
def photo_pairs(
    model: Model,
    photos_with: Sequence[PhotoLike],
    photos_without: Sequence[PhotoLike],
    aligned: bool = False,
) -> Iterator[Pair]:
    """Align pairs of photos. Two with nearly equal crop boxes share one, so that nothing moves.

    Args:
        model: The model, whose domain decides the alignment.
        photos_with: Photos that have the attribute.
        photos_without: The counterpart of each, in the same order.
        aligned: The photos are already cropped as the model's images are.

    Returns:
        An iterator of pairs of images `(256, 256, 3)`.

    Raises:
        InputError: If the lengths differ or exceed 2,000, or a photo cannot be aligned.
    """
    if not all(hasattr(photos, "__len__") for photos in (photos_with, photos_without)):
        raise InputError("Pass a list of photos for each half of the pairs.")
    if len(photos_with) != len(photos_without):
        raise InputError(
            f"There are {len(photos_with)} photos with the attribute, but {len(photos_without)} "
            "without it. The counts must be equal."
        )
    if len(photos_with) > MAX_PAIRS:
        raise InputError(f"There are more than {MAX_PAIRS:,} pairs. About ten are enough.")

    def align_pair(*photos: PhotoLike) -> Pair:
        positive, negative = map(read_photo, photos)
        box, negative_box = (find_frames(x, model.domain, aligned)[0] for x in (positive, negative))
        shift = max(abs(box.center - negative_box.center), abs(box.side - negative_box.side))
        if positive.pixels.size == negative.pixels.size and shift / abs(box.side) < _MAX_BOX_SHIFT:
            box = negative_box
        positive_crop = crop_photo(positive, box, PAIR_RESOLUTION)
        return positive_crop, crop_photo(negative, negative_box, PAIR_RESOLUTION)

    return map(align_pair, photos_with, photos_without)
