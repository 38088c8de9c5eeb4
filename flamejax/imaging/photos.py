"""Decode photos in any common format, orientation and color profile."""

import dataclasses
import functools
import hashlib
import importlib.util
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from jax.typing import ArrayLike
from PIL import ExifTags, Image, ImageCms

from flamejax.errors import InputError
from flamejax.imaging.color_profiles import make_profile_from_tags, read_color_tags
from flamejax.typechecks import check_types

MAX_PIXELS = 120_000_000
_IMAGE_SUFFIX = re.compile(
    r"\.(apng|avif|bmp|gif|hei[cf]|jfif|jpe?g|png|ppm|tiff?|webp)$", re.IGNORECASE
)
_VIDEO_SUFFIX = re.compile(r"\.(m4v|mkv|mov|mp4|webm)$", re.IGNORECASE)
_ANIMATED_FORMATS = {"AVIF", "GIF", "PNG", "WEBP"}  # A multi-frame TIFF or JPEG is not a video.
_ALLOWED_FORMATS = {"AVIF", "BMP", "GIF", "HEIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"}
# For each conventional value of white in a 32-bit image, the lowest peak value that implies it.
_MIN_PEAKS = {1: 0, 255: 32, 65535: 8192}
_EXIF_TRANSPOSES = {  # The transpose that corrects each value of EXIF's orientation tag.
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}


@dataclasses.dataclass(frozen=True)
class Photo:
    """An upright photo with 8 bits per channel, stripped of its metadata."""

    pixels: Image.Image
    """RGB, or RGBA if the source has transparency."""
    profile: bytes | None = None
    """The ICC profile of the pixels, or `None` for sRGB."""
    name: str = "The photo"
    """Identifies the photo in messages."""

    def __repr__(self) -> str:
        return f"Photo({self.name!r}, {self.pixels.mode}, size={self.pixels.size})"

    def hash_pixels(self) -> str:
        """Hash the pixels and the color profile, independently of the source file."""
        header = repr((self.pixels.mode, self.pixels.size, self.profile)).encode()
        return hashlib.sha256(header + self.pixels.tobytes()).hexdigest()

    def image(self) -> Image.Image:
        """Return a copy of the pixels with the color profile attached."""
        image = self.pixels.copy()
        image.info = {"icc_profile": self.profile} if self.profile else {}
        return image

    def to_srgb(self, part: Image.Image | None = None) -> Image.Image:
        """Convert the photo, or the crop `part` of it, to sRGB on a white background."""
        image = self.pixels if part is None else part
        if image.mode == "RGBA":
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image).convert("RGB")
        return _convert_profile(image, self.profile, None) if self.profile else image

    def from_srgb(self, image: Image.Image) -> Image.Image:
        """Convert an sRGB image to this photo's color space."""
        return _convert_profile(image, None, self.profile) if self.profile else image


PhotoLike = str | Path | IO[bytes] | Image.Image | np.ndarray | Photo
"""A path, a file object, a PIL image, or a uint8 array `(height, width, channels)`."""


def is_image_name(name: str) -> bool:
    """Return whether a path in a directory or an archive has an image suffix and is not hidden."""
    is_hidden = any(x.startswith((".", "__MACOSX")) for x in Path(name).parts)
    return bool(_IMAGE_SUFFIX.search(name)) and not is_hidden


def is_video_name(name: str) -> bool:
    return bool(_VIDEO_SUFFIX.search(name))


def is_animated(path: Path) -> bool:
    """Return whether `path` is an animated image. The result is false for an unreadable file."""
    try:
        with open_lazily(path) as image:
            return _has_animation(image)
    except InputError:
        return False


def _has_animation(image: Image.Image) -> bool:
    return image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False)


def list_images(directory: Path) -> list[Path]:
    """List the image files directly inside `directory`, sorted."""
    return sorted(x for x in directory.iterdir() if is_image_name(x.name) and x.is_file())


def open_image(file: Path | IO[bytes], name: object = None) -> Image.Image:
    """Decode a still image, upright and in its original mode. `name` identifies it in errors."""
    if not is_video_name(str(name or file)):
        with open_lazily(file, name) as image:
            if not _has_animation(image):
                return _apply_orientation(image)
    raise InputError(f"{name or file} is a video, but a photo is required. Extract one frame.")


@contextmanager
def open_lazily(file: Path | IO[bytes], name: object = None) -> Iterator[Image.Image]:
    """Open an image of an allowed format and at most `MAX_PIXELS`, without decoding it.

    Decoding errors inside the `with` block are also raised as `InputError`.
    """
    name = name or file
    size_error = InputError(f"{name} has more than {MAX_PIXELS:,} pixels. Downscale it first.")
    try:
        with Image.open(file, formats=_load_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise size_error
            if image.format in ("AVIF", "PNG") and image.fp:
                image.info.update(read_color_tags(image.fp))
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise size_error from None
    except Image.UnidentifiedImageError:
        hint = "Save it as PNG or JPEG, or a video as MP4."
        if str(name).lower().endswith((".heic", ".heif")) and "HEIF" not in _load_formats():
            hint = "Run `pip install pillow-heif`."
        raise InputError(f"{name} is not an image that can be read. {hint}") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError) as error:
        raise InputError(
            f"{name} cannot be read: {getattr(error, 'strerror', None) or error}."
        ) from None


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation.

    `ImageOps.exif_transpose` also rewrites the tags, which fails if any has an invalid type.
    """
    image.load()
    transpose = _EXIF_TRANSPOSES.get(str(image.getexif().get(ExifTags.Base.Orientation)))
    return image if transpose is None else image.transpose(transpose)


def _decode_photo(photo: Any, name: str) -> Image.Image:
    if isinstance(photo, Image.Image):
        return _apply_orientation(photo)
    if isinstance(photo, str | os.PathLike) or hasattr(photo, "read"):
        return open_image(photo, name)
    if not hasattr(photo, "__array__"):
        raise InputError(
            "A photo must be a path, a file object, a PIL image or a uint8 array, not "
            f"{type(photo).__name__}. Pass one photo at a time, and wrap bytes in io.BytesIO."
        )
    if photo.dtype != np.uint8:
        raise InputError(
            f"A photo array must be uint8, but is {photo.dtype}. "
            "flamejax.to_image converts floats in [-1, 1]."
        )
    return to_image(photo)


def read_photo(file: PhotoLike, name: object = None) -> Photo:
    """Read a photo of any mode, orientation and color profile.

    Args:
        file: A path, a file object, a PIL image, or a uint8 array `(height, width, channels)`.
            A `Photo` is returned unchanged.
        name: Identifies the photo in messages. By default, its path.

    Returns:
        The upright 8-bit photo.

    Raises:
        InputError: If `file` is unreadable, corrupt, a video or a file of more than `MAX_PIXELS`
            pixels, or has an unsupported format, color space, value range, type, dtype or shape.
    """
    if isinstance(file, Photo):
        return file
    name = str(name or (file if isinstance(file, str | Path) else Photo.name))
    image = _decode_photo(file, name)
    try:
        profile = image.info.get("icc_profile") or make_profile_from_tags(image.info)
    except ValueError as error:
        raise InputError(f"{name} has unusable color tags: {error}. Save it as sRGB.") from None
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these, not scale them.
        image = _scale_to_8_bits(image, name)
    # The header's data color space (ICC.1, 7.2.6).
    color_space = profile[16:20] if profile else None
    try:
        if (image.mode, color_space) in (("CMYK", b"CMYK"), ("L", b"GRAY")):
            image = _convert_profile(image, profile, None)
        profile = profile if profile and color_space == b"RGB " and not _is_srgb(profile) else None
    except (ImageCms.PyCMSError, OSError):
        raise InputError(f"{name} has a corrupt color profile. Save it as sRGB.") from None
    pixels = image.convert("RGBA" if image.has_transparency_data else "RGB")
    pixels.info = {}
    return Photo(pixels, profile, name)


def _scale_to_8_bits(image: Image.Image, name: str) -> Image.Image:
    """Scale a grayscale image to mode L. A 32-bit one has no fixed range, so it is inferred."""
    pixels, white = np.asarray(image), 65535
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):  # A PGM has 16 bits.
        low, high = pixels.min(), pixels.max()
        white = next((x for x, min_peak in _MIN_PEAKS.items() if min_peak <= high <= 1.25 * x), 0)
        if not (white and low >= -0.25 * white):  # Resampling overshoots the range slightly.
            raise InputError(
                f"{name} has pixel values from {low:g} to {high:g}, but they must span 0 to 1, "
                "255 or 65535. Save it with 8 or 16 bits."
            )
    return Image.fromarray(np.rint(np.clip(pixels / white, 0, 1) * 255).astype("u1"))


@functools.cache
def _load_formats() -> list[str]:
    """Register plugins and list the allowed formats. Others, such as EPS, run external programs."""
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    Image.init()
    return sorted(_ALLOWED_FORMATS & Image.OPEN.keys())


def _is_srgb(profile: bytes) -> bool:
    """Return whether converting a grid of colors to sRGB changes them only by rounding."""
    colors = (np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51).astype(np.uint8)
    converted = np.asarray(_convert_profile(Image.fromarray(colors), profile, None), int)
    return bool(np.abs(converted - colors).max() <= 1)


def _convert_profile(image: Image.Image, source: bytes | None, target: bytes | None) -> Image.Image:
    source_profile, target_profile = (
        io.BytesIO(p) if p else ImageCms.createProfile("sRGB") for p in (source, target)
    )
    converted = ImageCms.profileToProfile(image, source_profile, target_profile, outputMode="RGB")
    assert converted is not None
    return converted


@check_types
def to_array(image: Image.Image | np.ndarray) -> np.ndarray:
    """Convert an image to floats in [-1, 1].

    Args:
        image: A PIL image, which is converted to RGB, or an array of uint8 pixel values.

    Returns:
        A float32 array: `(height, width, 3)` for a PIL image, or else of the input's shape.
    """
    pixels = image.convert("RGB") if isinstance(image, Image.Image) else image
    return np.divide(np.asarray(pixels), 127.5, dtype=np.float32) - 1


@check_types
def to_image(array: ArrayLike) -> Image.Image:
    """Convert an array to a PIL image.

    Args:
        array: Floats, which are clipped to [-1, 1], or uint8 pixel values. The shape is
            `(height, width)` or `(height, width, channels)`, with 1, 3 or 4 channels.

    Returns:
        An RGBA image for 4 channels, or else an RGB image.

    Raises:
        InputError: If `array` has another shape, is empty, contains NaN or infinity, or has values
            above 1 in an integer dtype other than uint8.
    """
    pixels = np.asarray(array)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"An image must have shape (height, width, 1, 3 or 4), but has {pixels.shape}. Index "
            "a batch with images[0], and move PyTorch's channels with np.moveaxis(x, 0, -1)."
        )
    if pixels.dtype != np.uint8:
        if not np.isfinite(pixels).all():
            raise InputError("The image is not finite. Check the latent code and edit strength.")
        if pixels.dtype.kind in "iu" and pixels.max() > 1:
            raise InputError(f"The image is {pixels.dtype}. Convert it with .astype('uint8').")
        pixels = (pixels.astype(np.float32).clip(-1, 1) * 127.5 + 128).astype(np.uint8)
    return Image.fromarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels)
