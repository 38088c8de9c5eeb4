"""Image writers. Each file embeds the flamejax signature and the hash of its input."""

from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from flamejax.errors import InputError
from flamejax.files.atomic import check_outputs, make_signature, read_source_hash, write_atomically

_JPEG_QUALITY = 92  # Without chroma subsampling, re-encoding causes no visible loss.
_FRAME_MILLISECONDS = 80


def check_grid_path(path: Path) -> None:
    """Raise `InputError` if an image grid at `path` would overwrite the output of an edit."""
    if read_source_hash(path):
        raise InputError(f"{path} is the result of an edit. Move it, or choose another `out`.")


def make_png_info(comment: bytes) -> PngImagePlugin.PngInfo:
    """Return a value for Pillow's `pnginfo` option that contains `comment`."""
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", comment)
    return info


def write_image(path: Path, image: Image.Image, source_hash: str = "") -> None:
    """Write a signed PNG, or a JPEG for a .jpg `path`. Only the ICC profile is preserved."""
    signature = make_signature(source_hash)
    options: dict[str, Any]
    if path.suffix == ".jpg":
        options = {"comment": signature, "quality": _JPEG_QUALITY, "subsampling": 0}
        image = image.convert("RGB")
    else:
        options = {"pnginfo": make_png_info(signature), "compress_level": 1}
    check_outputs([path])
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, icc_profile=image.info.get("icc_profile"), **options)


def write_animation(path: Path, frames: list[Image.Image], source_hash: str) -> None:
    """Write a looping GIF."""
    options = {"duration": _FRAME_MILLISECONDS, "loop": 0, "comment": make_signature(source_hash)}
    with write_atomically(path) as temporary_path:
        frames[0].save(temporary_path, "GIF", save_all=True, append_images=frames[1:], **options)
