"""Rewrite a video or an animated image, dispatching on its format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from PIL import Image

from flamejax.errors import InputError
from flamejax.files.atomic import check_outputs, hash_file, make_signature, write_atomically
from flamejax.files.video.animations import rewrite_animation
from flamejax.imaging.photos import Photo, is_animated, is_video_name


def is_video_or_animation(path: Path) -> bool:
    """Return whether `path` is a video or an animated image."""
    return is_video_name(path.name) or is_animated(path)


def rewrite_frames(
    input_path: Path,
    output_path: Path,
    edit_frames: Callable[[Iterable[Photo], int | None], Iterator[Image.Image]],
) -> None:
    """Write an edited copy of `input_path` to `output_path`, in the same format, without metadata.

    `edit_frames` takes the upright frames and the frame count, if known, and yields edited images.
    """
    comment = make_signature(hash_file(input_path))
    if output_path.suffix.lower() != input_path.suffix.lower():
        raise InputError(f"{output_path} must have the input's suffix, {input_path.suffix}.")
    if not is_video_or_animation(input_path):
        raise InputError(
            f"{input_path} is neither a video nor an animated image. Edit it as a photo."
        )
    check_outputs([output_path], [input_path])
    is_video = is_video_name(input_path.name)
    rewrite = _import_video_writer(input_path) if is_video else rewrite_animation
    with write_atomically(output_path) as temporary_path:
        rewrite(input_path, temporary_path, edit_frames, comment)


def _import_video_writer(input_path: Path) -> Callable[..., None]:
    try:
        from flamejax.files.video.containers import rewrite_video
    except ModuleNotFoundError:
        raise InputError(
            f"{input_path} is a video, which requires the extra [video]: pip install av."
        ) from None
    return rewrite_video
