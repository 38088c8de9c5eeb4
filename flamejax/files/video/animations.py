"""Rewrite animated images with Pillow."""

import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from PIL import Image

from flamejax.errors import InputError
from flamejax.files.images import make_png_info
from flamejax.imaging.photos import Photo, open_lazily, read_photo

MAX_PIXELS = 250_000_000  # Summed over frames, because Pillow's writers keep all in memory.
_QUALITY = 92
_LOSSLESS_WEBP = re.compile(rb"ANMF.{20}VP8L", re.DOTALL)  # A frame header, then its chunk type.
# An AVIF track header whose 32-bit or 64-bit duration is the maximum, which means indefinite.
_ENDLESS_AVIF = re.compile(rb"tkhd(\0.{19}|\x01.{27}[\x7f\xff]\xff{3})\xff{4}", re.DOTALL)
_PALETTE_SIZE, _RESERVED_COLORS = 256, 24
# Above this mean RGB distance to the palette, edited pixels get reserved palette entries.
_MAX_PALETTE_DISTANCE = 12
_log = logging.getLogger(__name__)


def rewrite_animation(
    input_path: Path,
    output_path: Path,
    edit_frames: Callable[..., Iterator[Image.Image]],
    comment: bytes,
) -> None:
    """Implement `rewrite_frames` for animated images, preserving durations and the loop count."""
    with open_lazily(input_path) as image:
        image_format, photos, durations = image.format, [], []
        loop = {"loop": image.info["loop"]} if "loop" in image.info else {}
        first_index = 1 if image.info.get("default_image") else 0  # Skip an APNG's fallback image.
        frame_count = getattr(image, "n_frames", 1)
        if frame_count * image.width * image.height > MAX_PIXELS:
            raise InputError(
                f"{input_path} has more than {MAX_PIXELS:,} pixels in all its frames. "
                "Save it as a video."
            )
        for index in range(first_index, frame_count):
            image.seek(index)
            photos.append(read_photo(image, input_path))
            durations.append(image.info.get("duration", 0))

    frames = list(edit_frames(photos, len(photos)))
    options: dict[str, Any] = {"duration": durations, "icc_profile": photos[0].profile, **loop}
    if image_format == "GIF":
        frames = [_quantize_frame(*pair) for pair in zip(frames, photos, strict=True)]
        has_transparency = any("transparency" in frame.info for frame in frames)
        options |= {"comment": comment, "disposal": 2 if has_transparency else 1}
    elif image_format == "PNG":
        options["pnginfo"] = make_png_info(comment)
    else:
        data = input_path.read_bytes()
        if image_format == "AVIF" and not _ENDLESS_AVIF.search(data):  # Pillow has no `loop` here.
            _log.warning("%s: dropped the loop count, so the result loops forever.", input_path)
        is_lossless = bool(_LOSSLESS_WEBP.search(data))
        options |= {"xmp": comment, "quality": _QUALITY, "lossless": is_lossless}
    frames[0].save(output_path, image_format, save_all=True, append_images=frames[1:], **options)


def _quantize_frame(image: Image.Image, original: Photo) -> Image.Image:
    """Quantize a GIF frame. The most frequent unedited colors stay, and the edit gets the rest."""
    edited_pixels = np.asarray(image.convert("RGBA"))
    original_pixels = np.asarray(original.pixels.convert("RGBA"))
    transparent, changed = edited_pixels[..., 3] == 0, (edited_pixels != original_pixels).any(-1)
    packed, indices = np.unique(edited_pixels.view(np.uint32), return_inverse=True)
    colors = packed.view(np.uint8).reshape(-1, 4)[:, :3]
    indices = indices.reshape(transparent.shape)
    color_counts = np.bincount(indices[~changed & ~transparent])
    max_colors = _PALETTE_SIZE - int(transparent.any())
    palette = colors[np.argsort(-color_counts)[: min(max_colors, np.count_nonzero(color_counts))]]
    if changed.any():
        changed_colors = edited_pixels[changed][:, :3]
        if scipy.spatial.KDTree(palette).query(changed_colors)[0].mean() > _MAX_PALETTE_DISTANCE:
            palette = palette[: max_colors - _RESERVED_COLORS]  # Drop the least frequent colors.
        if free_count := max_colors - len(palette):
            added = Image.fromarray(changed_colors[None]).quantize(free_count).convert("RGB")
            palette = np.concatenate([palette, np.unique(np.asarray(added)[0], axis=0)])
    nearest = scipy.spatial.KDTree(palette).query(colors)[1]
    palette_indices = np.where(transparent, len(palette), nearest[indices])
    frame = Image.fromarray(palette_indices.astype(np.uint8))
    frame.putpalette(palette.tobytes() + bytes(3 * int(transparent.any())))
    frame.info = {"transparency": len(palette)} if transparent.any() else {}
    return frame
