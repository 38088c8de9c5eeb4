"""Composite edits into a `Photo`, preserving its resolution, transparency and color space."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jax.typing import ArrayLike
from PIL import Image, ImageFilter

from flamejax.alignment.align import crop_photo
from flamejax.alignment.crop_box import CropBox
from flamejax.compositing.blend import blend_fields
from flamejax.compositing.config import CONFIG
from flamejax.compositing.face import estimate_face_fields
from flamejax.compositing.fields import estimate_fields
from flamejax.compositing.glasses_removal import estimate_removal_fields
from flamejax.compositing.long_hair import extend_hair_color
from flamejax.compositing.regions import EditSegmentation, parts_of, removes_glasses
from flamejax.errors import InputError
from flamejax.imaging.photos import Photo, PhotoLike, read_photo, to_array, to_image
from flamejax.networks.checks import require_images
from flamejax.networks.parser import Parser, parse
from flamejax.typechecks import check_types


@check_types
def put_back(
    photo: PhotoLike,
    frame: CropBox,
    before: ArrayLike,
    after: ArrayLike,
    parts: EditSegmentation | None = None,
    parser: Parser | None = None,
) -> Image.Image:
    """Composite the change between two renderings into a photo.

    Args:
        photo: The photo.
        frame: The crop box that the renderings show, from `find_frames`.
        before: The unedited rendering, `(size, size, 3)` in [-1, 1].
        after: The edited rendering.
        parts: Confines the change to an edit's region. Without it, the whole box may change.
        parser: With `parts`, extends a change of hair color beyond the box.

    Returns:
        The photo at its resolution. Pixels that the edit does not change are exactly the photo's,
        so equal renderings give the photo.

    Raises:
        InputError: If a rendering is not one finite image.
    """
    photo = read_photo(photo)
    before, after = (np.asarray(require_images(*x)) for x in (("before", before), ("after", after)))
    if before.ndim != 3 or before.shape != after.shape:
        shapes = f"{before.shape} and {after.shape}"
        raise InputError(f"`before` and `after` must be single images of one shape, not {shapes}.")
    if not (np.isfinite(before).all() and np.isfinite(after).all()):
        raise InputError(
            "A rendering is not finite. Check its latent code and the edit's strength."
        )
    if photo.profile:
        before, after = (to_array(photo.from_srgb(to_image(image))) for image in (before, after))
    pixels = np.asarray(photo.pixels)
    if parts is None:
        pixels = blend_fields(pixels, frame, estimate_fields(before, after, frame.height))
    elif removes_glasses(parts.region):
        face = to_array(frame.cut(photo.pixels, len(parts.photo)))
        pixels = blend_fields(pixels, frame, estimate_removal_fields(face, after, parts))
    else:
        open_sides = frame.get_open_sides(photo.pixels.size)
        fields = estimate_face_fields(before, after, parts, open_sides)
        pixels = blend_fields(pixels, frame, fields)
        if parser and open_sides.any() and "hair" in parts_of(parts.region):
            wide_box = CropBox(frame.center, CONFIG.hair_box_scale * frame.side)
            wide = parse(parser, crop_photo(photo, wide_box, parser.config.size))
            fields = extend_hair_color(fields, parts.photo, wide, open_sides)
            pixels = blend_fields(pixels, wide_box, fields)
    return dataclasses.replace(photo, pixels=Image.fromarray(pixels)).image()


def composite_edits(
    photo: Photo,
    box: CropBox,
    renderings: Sequence[np.ndarray],
    regions: Sequence[ArrayLike | None],
    parser: Parser | None,
    aligned_image: np.ndarray | None = None,
) -> Photo:
    """Composite the change from each rendering to the next, each within its entry of `regions`.

    `aligned_image` replaces the photo's crop as the parser's input for the first change.
    """
    for region, before, after in zip(regions, renderings, renderings[1:], strict=False):
        if np.array_equal(before, after):
            continue
        segmentation = None
        if parser and region is not None:
            if aligned_image is None:
                aligned_image = crop_photo(photo, box, parser.config.size)
            segmentation = EditSegmentation.from_images(
                parser, region, aligned_image, before, after
            )
        pixels = put_back(photo, box, before, after, segmentation, parser)
        photo, aligned_image = dataclasses.replace(photo, pixels=pixels), None
    return photo


def preserve_noise(edit: Callable[[Photo], Photo], photo: Photo, box: CropBox) -> Photo:
    """Subtract a video frame's sensor noise around `box`, call `edit`, and add the noise again.

    Generated and warped pixels then have the same temporal noise as the rest of the frame.
    """
    bounds, limit = box.get_bounds(photo.pixels.size), CONFIG.max_noise_amplitude
    patch = photo.pixels.crop(bounds)
    smoothed = np.asarray(patch.filter(ImageFilter.BoxBlur(1)))
    noise = (np.asarray(patch, np.int16) - smoothed).clip(-limit, limit)
    noise[..., 3:] = 0

    def add_to_patch(image: Image.Image, values: np.ndarray) -> Photo:
        image, total = image.copy(), (values + image.crop(bounds)).clip(0, 255)
        image.paste(Image.fromarray(total.astype(np.uint8)), bounds)
        return dataclasses.replace(photo, pixels=image)

    return add_to_patch(edit(add_to_patch(photo.pixels, -noise)).pixels, noise)
