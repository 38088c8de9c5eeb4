"""Track faces through a video, with crop boxes that follow their motion without jitter.

Landmarks give an absolute position, but jitter. Image registration gives precise relative motion,
but drifts. So a crop box follows the registration, with a gradual correction towards the landmarks.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy
from PIL import Image

from flamejax.alignment.align import AlignmentOptions, find_face_boxes, find_frames
from flamejax.alignment.crop_box import CropBox, compute_face_box
from flamejax.alignment.detection import (
    MAX_IDENTITY_DISTANCE,
    embed_face,
    is_distinct_face,
    track_landmarks,
)
from flamejax.imaging.photos import Photo
from flamejax.model import Domain

_CUT_THRESHOLD = 24  # Mean difference in 8-bit values between two thumbnails or two face templates.
# Fraction of the mean pixel value, for frames too dark to differ by `_CUT_THRESHOLD`.
_RELATIVE_CUT_THRESHOLD = 0.4
_THUMBNAIL_SIZE, _TEMPLATE_SIZE, _FACE_CROP_SIZE = 16, 64, 256
# The fraction of its error by which a crop box moves towards the landmarks' box, interpolated over
# that error as a fraction of the side length.
_POSITION_ERRORS, _CORRECTION_GAINS = (0.01, 0.03, 0.06), (0, 0.05, 1)
_MAX_DISPLACEMENT = 0.06  # Fraction of the side length.
_REGISTRATION_WINDOW = np.s_[22:54, 18:46]  # From the brows to the mouth in a template.
# The identity is verified again once a template differs this much from the last verified one.
_VERIFICATION_THRESHOLD = 8

FaceHint = Callable[[], bool]
"""Returns whether one frame may have a face. If not, the frame is not searched."""


class _Track(NamedTuple):
    box: CropBox
    template: np.ndarray


class _Person:
    """The identity of the selected face, and of the bystanders in the frame of that selection."""

    def __init__(self, image: Image.Image, box: CropBox, detected: Iterable[CropBox]) -> None:
        self._embedding = _embed_box(image, box)
        self._bystanders = [_embed_box(image, other) for other in detected if other != box]
        self._verified_template = _extract_template(image, box)

    def find_box(self, image: Image.Image, detected: Iterable[CropBox]) -> CropBox | None:
        """Return the most similar of `detected`, except those more similar to a bystander."""
        matches = {}
        for box in detected:
            embedding = _embed_box(image, box)
            distance, *others = np.linalg.norm(
                [x - embedding for x in (self._embedding, *self._bystanders)], axis=1
            )
            if distance <= min([MAX_IDENTITY_DISTANCE, *others]):
                matches[box] = distance
        return min(matches, key=matches.__getitem__, default=None)

    def verify_track(self, image: Image.Image, track: _Track) -> bool:
        """Return whether `track` still has this person, and not one who has passed in front."""
        difference = _compute_mean_difference(self._verified_template, track.template)
        if difference < _VERIFICATION_THRESHOLD:
            return True
        if np.linalg.norm(_embed_box(image, track.box) - self._embedding) > MAX_IDENTITY_DISTANCE:
            return False
        self._verified_template = track.template
        return True


def track_faces(
    photos: Iterable[Photo],
    domain: Domain | None,
    options: AlignmentOptions,
    hints: Iterable[FaceHint] = (),
) -> Iterator[tuple[Photo, dict[int, CropBox]]]:
    """Yield each frame with its selected crop boxes, keyed by track ID.

    An ID lasts until tracking fails or the scene cuts. Unless `options` selects all faces, the
    first frame that has enough faces selects one person, and no other person is ever tracked.
    Frames after the last of `hints`, which has one entry per frame, are always searched.
    """
    track_ids, previous, person = itertools.count(), None, None
    tracks: dict[int, _Track] = {}
    has_warned = False
    for photo, may_have_face in zip(
        photos, itertools.chain(hints, itertools.repeat(lambda: True)), strict=False
    ):
        image = photo.to_srgb()
        thumbnail = np.asarray(image.resize((_THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX), float)
        is_cut = previous is None or _is_scene_cut(previous, thumbnail)
        previous, boxes = thumbnail, []
        if domain != "faces" or options.aligned:
            if is_cut:
                detected = find_frames(photo, domain, options.aligned)
                tracks, boxes = {}, list(options.select_boxes(photo, detected))
        else:
            # Camera shake also sets `is_cut`, but leaves the face's template unchanged.
            threshold = _CUT_THRESHOLD / 2 if is_cut else _CUT_THRESHOLD
            updated = {i: new for i, old in tracks.items() if (new := _update_track(image, old))}
            tracks = {
                i: x
                for i, x in updated.items()
                if _compute_mean_difference(tracks[i].template, x.template) < threshold
                and (person is None or person.verify_track(image, x))
            }
            should_search = (options.face == "all" or not tracks) and may_have_face()
            detected = find_face_boxes(image) if should_search else []
            if options.face == "all":
                tracked_boxes = [track.box for track in tracks.values()]
                boxes = [x for x in detected if is_distinct_face(x, tracked_boxes)]
            elif person and (match := person.find_box(image, detected)):
                boxes = [match]
            elif not person and len(detected) >= options.face:
                boxes = [detected[options.face - 1]]
                person = _Person(image, boxes[0], detected)
                has_warned = has_warned or options.warn_other_faces(photo, len(detected))
        tracks |= {next(track_ids): _Track(box, _extract_template(image, box)) for box in boxes}
        yield photo, {track_id: track.box for track_id, track in tracks.items()}


def _is_scene_cut(previous: np.ndarray, thumbnail: np.ndarray) -> bool:
    threshold = min(_CUT_THRESHOLD, _RELATIVE_CUT_THRESHOLD * previous.mean())
    return _compute_mean_difference(previous, thumbnail) > threshold


def _compute_mean_difference(before: np.ndarray, after: np.ndarray) -> float:
    return float(np.abs(after - before).mean())


def _embed_box(image: Image.Image, box: CropBox) -> np.ndarray:
    return embed_face(box.cut(image, _FACE_CROP_SIZE))


def _extract_template(image: Image.Image, box: CropBox) -> np.ndarray:
    # Supersample, because resampling has a subpixel position error.
    crop = box.cut(image, 2 * _TEMPLATE_SIZE).reduce(2)
    return scipy.ndimage.gaussian_filter(np.asarray(crop).mean(-1), 1)


def _update_track(image: Image.Image, track: _Track) -> _Track | None:
    """Advance `track` to the next frame, or return `None` if its face is no longer nearby."""
    detected = track.box
    for _ in range(2):  # After a large displacement, the first landmarks are imprecise.
        if (landmarks := track_landmarks(image, detected)) is None:
            return None
        previous, detected = detected, compute_face_box(landmarks)
        displacement = abs(detected.center - previous.center) + abs(detected.side - previous.side)
        if displacement < _MAX_DISPLACEMENT * abs(previous.side):
            break
    registered = detected
    for _ in range(2):  # Registration is more precise between similarly aligned templates.
        shift, scale = _register_templates(track.template, _extract_template(image, registered))
        registered = CropBox(registered.center + shift * registered.side, registered.side * scale)
    shift, side_change = detected.center - registered.center, detected.side - registered.side
    error = max(abs(shift), abs(side_change) / 2) / abs(detected.side)
    gain = float(np.interp(error, _POSITION_ERRORS, _CORRECTION_GAINS))
    box = CropBox(registered.center + gain * shift, registered.side + gain * side_change)
    return _Track(box, _extract_template(image, box))


def _register_templates(source: np.ndarray, target: np.ndarray) -> tuple[complex, complex]:
    """Estimate the shift and complex scale that map `source` to `target` (Lucas and Kanade).

    Coordinates are relative to the center, in fractions of the side length.
    """
    rows, columns = (np.mgrid[_REGISTRATION_WINDOW] + 0.5) / _TEMPLATE_SIZE - 0.5
    gradient_y, gradient_x = np.gradient(source, 1 / _TEMPLATE_SIZE)
    points = (columns + 1j * rows).ravel()
    gradients = (gradient_x + 1j * gradient_y)[_REGISTRATION_WINDOW].ravel()
    jacobian = [(gradients.conj() * motion).real for motion in (1, 1j, points, 1j * points)]
    # The constant column models a change of exposure.
    pseudoinverse = np.linalg.pinv(np.stack([*jacobian, np.ones(len(points))], 1))
    shift, scale = 0j, 1 + 0j
    for _ in range(5):
        coordinates = (shift + scale * points + 0.5 + 0.5j) * _TEMPLATE_SIZE - (0.5 + 0.5j)
        indices = coordinates.imag, coordinates.real
        sampled = scipy.ndimage.map_coordinates(target, indices, mode="nearest")
        residual = source[_REGISTRATION_WINDOW].ravel() - sampled
        x, y, dilation, rotation, _ = pseudoinverse @ residual
        shift, scale = shift + complex(x, y), scale + complex(dilation, rotation)
    return shift, scale
