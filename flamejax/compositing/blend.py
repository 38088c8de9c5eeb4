"""Apply composite fields to an array of pixels at its full resolution."""

from collections.abc import Iterator

import jax
import numpy as np
import scipy  # Its submodules are imported on first use.
from jax.typing import ArrayLike
from PIL import Image

from flamejax.alignment.crop_box import CropBox, make_affine_coefficients, warp_affine
from flamejax.compositing.face import estimate_face_fields
from flamejax.compositing.fields import CompositeFields, add_tone
from flamejax.compositing.regions import EditSegmentation
from flamejax.imaging.photos import to_array, to_image
from flamejax.networks.parser import Parser

_BAND_PIXELS = 1 << 19
_BICUBIC_RADIUS = 3  # In source pixels, along a diagonal.


def blend_fields(pixels: np.ndarray, box: CropBox, fields: CompositeFields) -> np.ndarray:
    """Apply `fields` inside `box` to a copy of `pixels`, which are uint8 RGB or RGBA.

    Pixels where every field is zero, and the alpha channel, are unchanged.
    """
    flow, alpha, foreground, tone = jax.device_get(fields)
    if not np.ptp(pixels[::8, ::8, :3], axis=-1).any():  # A grayscale photo stays grayscale.
        foreground, tone = (x.mean(-1, keepdims=True).repeat(3, -1) for x in (foreground, tone))
    shift = (flow[..., 1:] + 1j * flow[..., :1]) * box.side
    planes = np.concatenate([shift.imag, shift.real, alpha, foreground, tone], -1, dtype=np.float32)

    result, size = pixels.copy(), (pixels.shape[1], pixels.shape[0])
    for y, x, (dy, dx, alpha, *colors) in _resample_nonzero(planes, box, size):
        for channel in range(3):
            warped = scipy.ndimage.map_coordinates(
                pixels[..., channel], (y + dy, x + dx), np.float32, 1, "mirror"
            )
            background = add_tone(warped / 127.5 - 1, colors[3 + channel])
            blended = (1 - alpha.clip(0, 1)) * background + colors[channel]
            result[y, x, channel] = np.rint(127.5 * (blended + 1)).clip(0, 255)
    return result


def composite_aligned_faces(
    faces: np.ndarray, before: np.ndarray, after: np.ndarray, region: ArrayLike, parser: Parser
) -> np.ndarray:
    """Composite each change from `before` to `after` into its face. All are batches in [-1, 1]."""
    box, results = CropBox.centered(faces.shape[1:3]), []
    for face, source, edited in zip(faces, before, after, strict=True):
        segmentation = EditSegmentation.from_images(parser, region, face, source, edited)
        fields = estimate_face_fields(source, edited, segmentation, np.zeros(4, bool))
        results.append(to_array(blend_fields(np.asarray(to_image(face)), box, fields)))
    return np.stack(results)


def _resample_nonzero(
    planes: np.ndarray, box: CropBox, image_size: tuple[int, int]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the rows, columns and plane values of the image's pixels where a plane is non-zero.

    Each item is one horizontal band, which bounds the memory for a large image.
    """
    rows, columns = np.nonzero(planes.any(-1))
    if not rows.size:
        return
    resolution = len(planes)
    points = box.to_photo((columns + 1j * rows + (0.5 + 0.5j)) / resolution)
    margin = _BICUBIC_RADIUS * abs(box.side) / resolution
    (left, right), (top, bottom) = (
        np.clip([axis.min() - margin, axis.max() + margin + 1], 0, limit).astype(int).tolist()
        for axis, limit in zip((points.real, points.imag), image_size, strict=True)
    )
    indices = np.flatnonzero(planes.any((0, 1)))
    images = [Image.fromarray(planes[..., index]) for index in indices]
    band_height, scale = max(1, _BAND_PIXELS // max(1, right - left)), resolution / box.side
    for band_top in range(top, bottom, band_height):
        origin = scale * (complex(left, band_top) - box.center) + resolution * (0.5 + 0.5j)
        band_size = right - left, min(band_height, bottom - band_top)
        band = np.zeros((planes.shape[-1], *band_size[::-1]), np.float32)
        for index, image in zip(indices, images, strict=True):
            band[index] = warp_affine(image, band_size, make_affine_coefficients(scale, origin))
        y, x = np.nonzero(band.any(0))
        yield y + band_top, x + left, band[:, y, x]
