"""Edit video frames as photos are edited, with offsets that are averaged over time."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from flamejax.alignment.align import crop_photo
from flamejax.alignment.tracking import FaceHint
from flamejax.batching import prefetch_map
from flamejax.compositing.photos import composite_edits, preserve_noise
from flamejax.editing.eyewear import mark_glasses_change
from flamejax.editing.groups import Edits, group_edits, warn_unreliable_edits
from flamejax.editing.resolve import EditResolver, GroupSequence
from flamejax.files.networks import load_parser
from flamejax.files.video.rewrite import rewrite_frames
from flamejax.fitting.faces import FaceFitter, FitOptions
from flamejax.fitting.scan import make_faceless_error, scan_video
from flamejax.fitting.video import TrackState, fit_frames
from flamejax.imaging.photos import Photo, PhotoLike, is_video_name
from flamejax.learning.pairs.images import PAIR_RESOLUTION
from flamejax.model import Model
from flamejax.networks.generator import synthesize
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types

_log = logging.getLogger(__name__)


class _ResolvedTrack(NamedTuple):
    state: TrackState
    resolver: EditResolver
    """Lasts as long as the track, so a reference image's direction is learnt only once."""
    ema_offsets: np.ndarray
    """Before the first group and after each."""


@check_types
def edit_frames(
    model: Model,
    frames: Iterable[PhotoLike],
    edits: Edits,
    *,
    parser: Parser | None = None,
    **options: Any,
) -> Iterator[Image.Image]:
    """Edit the frames of a video, in constant memory.

    It tracks one person, also across occlusions and cuts. For a video file, use `edit_clip`.

    Args:
        model: The model.
        frames: PIL images, uint8 arrays or paths of images, in order.
        edits: As for `edit_photo`.
        parser: Segments the edits' regions. By default, the bundled one.
        **options: As for `fit_photo`. `refine` and `tune` apply to a track's first frame.

    Yields:
        Each edited frame. One without the face is unchanged, and their count is logged at the end.

    Raises:
        InputError: If an edit is invalid for `model`, or a frame cannot be decoded.
    """
    fitter = FaceFitter(model, FitOptions(**options))
    return _edit_frames(fitter, frames, group_edits(model, edits), parser or load_parser())


@check_types
def edit_clip(
    model: Model,
    clip: str | Path,
    out: str | Path,
    edits: Edits,
    *,
    parser: Parser | None = None,
    progress: Callable[[int, int | None], None] | None = None,
    **options: Any,
) -> None:
    """Apply `edit_frames` to a video file or an animated image, preserving timing and audio.

    Args:
        model: The model.
        clip: An MP4, MOV, WebM or Matroska video, or an animated GIF, WebP, PNG or AVIF.
        out: The output path, with the suffix of `clip`. It is written atomically.
        edits: As for `edit_photo`.
        parser: Segments the edits' regions. By default, the bundled one.
        progress: Called after each frame with the count so far, and the total if it is known.
        **options: As for `edit_frames`.

    Raises:
        InputError: If `clip` is corrupt or has no face, or `out` is not a file of flamejax's.
    """
    groups, fitter = group_edits(model, edits), FaceFitter(model, FitOptions(**options))

    def edit_with_progress(photos: Iterable[Photo], total: int | None) -> Iterator[Image.Image]:
        detects_faces = model.domain == "faces" and not fitter.options.aligned
        hints = scan_video(Path(clip)) if detects_faces and is_video_name(str(clip)) else ()
        edited = _edit_frames(
            fitter, photos, groups, parser or load_parser(), hints, require_face=True
        )
        for count, image in enumerate(edited, 1):
            if progress:
                progress(count, total)
            yield image

    rewrite_frames(Path(clip), Path(out), edit_with_progress)


def _edit_frames(
    fitter: FaceFitter,
    frames: Iterable[PhotoLike],
    groups: GroupSequence,
    parser: Parser,
    hints: Iterable[FaceHint] = (),
    require_face: bool = False,
) -> Iterator[Image.Image]:
    warn_unreliable_edits(fitter.model, groups)
    groups = tuple(mark_glasses_change(x, fitter.model.generator, parser) for x in groups)

    def render_and_composite(item: tuple[Photo, list[_ResolvedTrack]]) -> Image.Image:
        photo, tracks = item
        for state, _, offsets in tracks:
            images = synthesize(state.model.generator, state.ema_latents[None] + offsets)
            composite = partial(
                composite_edits,
                box=state.box,
                renderings=list(np.asarray(images)),
                regions=[group.region for group in groups],
                parser=parser,
                aligned_image=state.ema_image,
            )
            photo = preserve_noise(composite, photo, state.box)
        return photo.image()

    resolved = _resolve_frames(fitter, frames, groups, parser, hints, require_face)
    return prefetch_map(render_and_composite, resolved, depth=2)


def _resolve_frames(
    fitter: FaceFitter,
    frames: Iterable[PhotoLike],
    groups: GroupSequence,
    parser: Parser,
    hints: Iterable[FaceHint],
    require_face: bool,
) -> Iterator[tuple[Photo, list[_ResolvedTrack]]]:
    def resolve_track(
        photo: Photo, state: TrackState, previous: _ResolvedTrack | None
    ) -> _ResolvedTrack:
        get_image = partial(crop_photo, photo, state.box, PAIR_RESOLUTION)
        resolver = previous.resolver if previous else EditResolver(fitter.model, get_image, parser)
        by_prefix = resolver.resolve_sequences([groups], state.latents, state.model.generator)
        offsets = np.stack(list(by_prefix.values()))
        if previous:
            offsets = previous.ema_offsets + state.ema_rate * (offsets - previous.ema_offsets)
        return _ResolvedTrack(state, resolver, offsets)

    tracks: dict[int, _ResolvedTrack] = {}
    frame_count = faceless_count = 0
    for photo, states in fit_frames(fitter, frames, hints):
        tracks = {i: resolve_track(photo, state, tracks.get(i)) for i, state in states.items()}
        frame_count, faceless_count = frame_count + 1, faceless_count + (not tracks)
        yield photo, list(tracks.values())
    if require_face and 0 < faceless_count == frame_count:
        raise make_faceless_error(photo.name, frame_count)
    if faceless_count:
        message = "%d of %d frames have no face to edit, and are unchanged."
        _log.warning(message, faceless_count, frame_count)
