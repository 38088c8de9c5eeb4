"""Convert video frames to upright photos, and edited photos back to video frames."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image, ImageOps

from flamejax.imaging.photos import Photo, read_photo

COLOR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
# Keyed by the signs of a display matrix's a, b, c and d (FFmpeg's display.h).
_ORIENTATION_FILTERS = {
    (-1, 0, 0, 1): ["hflip"],
    (1, 0, 0, -1): ["vflip"],
    (-1, 0, 0, -1): ["hflip", "vflip"],
    (0, 1, 1, 0): ["transpose"],
    (0, 1, -1, 0): ["transpose", "hflip"],
    (0, -1, 1, 0): ["transpose", "vflip"],
    (0, -1, -1, 0): ["transpose", "hflip", "vflip"],
}
_INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def has_alpha(pixel_format: Any) -> bool:
    return any(component.is_alpha for component in pixel_format.components)


def get_orientation_filters(frame: Any) -> list[str]:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    signs = np.sign(np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]] >> 8)
    return _ORIENTATION_FILTERS.get(tuple(signs), [])


def apply_orientation(frame: Any) -> Any:
    if not (filters := get_orientation_filters(frame)):
        return frame
    graph = av.filter.Graph()
    source = graph.add_buffer(template=frame, time_base=frame.time_base)
    # vflip only negates the stride, and the copy filter makes it positive again.
    graph.link_nodes(source, *map(graph.add, [*filters, "copy", "buffersink"])).configure()
    graph.push(frame)
    return graph.pull()


class DecodedFrame(NamedTuple):
    """One frame: as decoded, with its display matrix applied, and as a photo."""

    original: Any
    upright: Any
    photo: Photo

    @property
    def is_resized(self) -> bool:
        return self.photo.pixels.size != (self.upright.width, self.upright.height)


def make_decoded_frame(frame: Any, size: tuple[int, int], name: str) -> DecodedFrame:
    """Convert `frame` to a photo of `size`. A frame of another size is scaled and letterboxed."""
    upright = apply_orientation(frame)
    layout = "rgba" if has_alpha(frame.format) else "rgb24"
    image = Image.fromarray(upright.to_ndarray(format=layout, interpolation=_INTERPOLATION))
    return DecodedFrame(frame, upright, read_photo(ImageOps.pad(image, size), name))


def make_video_frame(image: Image.Image, source: DecodedFrame, pixel_format: str) -> Any:
    """Convert `image`, an edit of `source.photo`, to a video frame in `pixel_format`.

    Only the edit's delta passes through 8-bit RGB. It is added to the source frame's samples, so
    unedited samples remain exact and a higher bit depth is preserved.
    """
    original, upright, photo = source

    def convert_frame(frame: Any) -> Any:
        return frame.reformat(
            format=pixel_format,
            dst_colorspace=original.colorspace,
            dst_color_range=original.color_range,
            interpolation=_INTERPOLATION,
        )

    def convert_image(image: Image.Image) -> Any:
        layout = "rgba" if image.mode == "RGBA" else "rgb24"
        return convert_frame(av.VideoFrame.from_ndarray(np.array(image), layout))

    frame = convert_image(image)
    if not source.is_resized:
        planes = map(_iterate_planes, (frame, convert_image(photo.pixels), convert_frame(upright)))
        max_value = (1 << frame.format.components[0].bits) - 1
        for edited, unedited, source_samples in zip(*planes, strict=True):
            edited[:] = (source_samples + (edited.astype(np.int32) - unedited)).clip(0, max_value)
    for tag in COLOR_TAGS:
        setattr(frame, tag, getattr(original, tag))
    return frame


def _iterate_planes(frame: Any) -> Iterator[np.ndarray]:
    """Yield a view `(rows, samples)` of each plane, without the row padding."""
    layout = frame.format
    dtype = np.dtype(
        "u1" if layout.components[0].bits <= 8 else ">u2" if layout.is_big_endian else "<u2"
    )
    channels = 1 if layout.is_planar else layout.padded_bits_per_pixel // (8 * dtype.itemsize)
    for plane in frame.planes:
        yield np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width * channels]
