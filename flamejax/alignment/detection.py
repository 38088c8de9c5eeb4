"""Face detection, landmarks and recognition with dlib, which the `faces` extra installs."""

import functools
import importlib
import importlib.util
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from flamejax.alignment.crop_box import CropBox, compute_face_box
from flamejax.errors import InputError

# The detector's minimum face size is 80 px, or 3% of the longer side at 2560 px.
_SEARCH_RESOLUTIONS = (1280, 2560)
_MIN_DETECTION_SCORE = 0.4
_MIN_BOX_DISTANCE = 0.25  # Fraction of the side length. Closer boxes contain the same face.
_ALIGNED_RESOLUTION = 256
_ALIGNED_RECTANGLE = (0.21, 0.3, 0.79, 0.88)  # The detector's output for an aligned face.
_CHECK_RESOLUTIONS = (192, 512, 1280)  # An aligned face is detected at the first.
_MAX_CENTER_OFFSET, _MIN_WIDTH_RATIO = 0.18, 0.62  # All of 1,000 aligned test faces pass.
_CONFIDENT_DETECTION_SCORE = 0.7
_MIN_TRACKING_SCORE = -0.5  # Lower, because the face was present in the previous frame.
_TRACKING_RESOLUTION = 160
_ALIGNED_BOX = CropBox.centered((_ALIGNED_RESOLUTION, _ALIGNED_RESOLUTION))
_RECTANGLE_SHIFTS = [complex(x, y) / _ALIGNED_RESOLUTION for x in (-6, 0, 6) for y in (-6, 0, 6)]
MAX_IDENTITY_DISTANCE = 0.6
"""dlib's threshold on the distance between two embeddings of the same person."""
_LOCK = threading.Lock()  # dlib's networks are stateful, and so not thread-safe.


class _Dlib(NamedTuple):
    module: Any
    detector: Any
    weights_directory: Path


@functools.cache
def _load_dlib() -> _Dlib:
    # Importing face_recognition_models requires pkg_resources, which setuptools has removed.
    spec = importlib.util.find_spec("face_recognition_models")
    if not (spec and spec.origin and importlib.util.find_spec("dlib")):
        raise MissingDetectorError(
            "Face detection needs the extra [faces]: pip install dlib-bin face_recognition_models. "
            "For photos that are already aligned like the model's images, pass `aligned=True`."
        )
    dlib, directory = importlib.import_module("dlib"), Path(spec.origin).parent / "models"
    return _Dlib(dlib, dlib.get_frontal_face_detector(), directory)


@functools.cache
def _load_predictor() -> Any:
    path = _load_dlib().weights_directory / "shape_predictor_68_face_landmarks.dat"
    return _load_dlib().module.shape_predictor(str(path))


class MissingDetectorError(InputError):
    """dlib is not installed, so detection fails for every photo, not only the current one."""


def detect_faces(
    image: Image.Image, only_largest: bool = False, allow_low_score: bool = False
) -> list[np.ndarray]:
    """Detect the 68 landmarks of each face in an RGB image, as x + iy, the largest face first.

    Args:
        image: The image.
        only_largest: Once a face is found, skip the higher resolutions, which add smaller faces.
        allow_low_score: If no detection reaches `_MIN_DETECTION_SCORE`, return the best one. That
            suits a photo that is expected to show a face, but gives false positives in scenery.
    """
    long_side, faces = max(image.size), list[np.ndarray]()
    rejected: list[tuple[float, np.ndarray]] = []
    for resolution in _list_search_resolutions(image.size):
        width, height = (max(1, round(length * resolution / long_side)) for length in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, None, 2))
        with _LOCK:
            estimates = [_predict_landmarks(pixels, x) for x in _load_dlib().detector(pixels)]
        known_boxes = list(map(compute_face_box, faces))
        for estimate in (x * long_side / resolution for x in estimates):
            if is_distinct_face(compute_face_box(estimate), known_boxes):
                landmarks = _refine_landmarks(image, estimate)
                score = _score_detection(compute_face_box(landmarks).cut(image, 192))
                if score >= _MIN_DETECTION_SCORE:
                    faces.append(landmarks)
                else:
                    rejected.append((score, landmarks))
        if faces and only_largest:
            break
    if allow_low_score and rejected and not faces:
        return [max(rejected, key=lambda entry: entry[0])[1]]
    return sorted(faces, key=lambda points: -abs(compute_face_box(points).side))


def _list_search_resolutions(size: tuple[int, int]) -> list[int]:
    return sorted({min(x, max(2 * max(size), 256)) for x in _SEARCH_RESOLUTIONS})


def estimate_search_cost(size: tuple[int, int]) -> float:
    """Estimate the time of `detect_faces` for an image of `size`, as a fraction of its maximum."""
    return (_list_search_resolutions(size)[-1] / _SEARCH_RESOLUTIONS[-1]) ** 2


def is_distinct_face(box: CropBox, others: Iterable[CropBox]) -> bool:
    """Return whether the face in `box` is none of the faces in `others`."""
    return all(
        abs(box.center - x.center) > _MIN_BOX_DISTANCE * min(abs(box.side), abs(x.side))
        for x in others
    )


def track_landmarks(image: Image.Image, crop_box: CropBox) -> np.ndarray | None:
    """Locate the landmarks of a face near the previous frame's `crop_box`, or return `None`."""
    pixels = np.asarray(crop_box.cut(image, _TRACKING_RESOLUTION))
    with _LOCK:
        rectangles = _load_dlib().detector.run(pixels, 0, _MIN_TRACKING_SCORE)[0]
        if not (matches := [x for x in rectangles if _is_aligned(x, _TRACKING_RESOLUTION)]):
            return None
        # The detector's rectangle is coarsely quantized, so derive one from the landmarks.
        estimate = compute_face_box(_predict_landmarks(pixels, matches[0]))
        rectangles = [_make_rectangle(estimate, shift) for shift in _RECTANGLE_SHIFTS[::2]]
        landmarks = np.mean([_predict_landmarks(pixels, x) for x in rectangles], 0)
        return crop_box.to_photo(landmarks / _TRACKING_RESOLUTION)


def has_unaligned_face(image: Image.Image) -> bool:
    """Return whether a square image has a confident detection, and none at the aligned position.

    The result is false if dlib is not installed.
    """
    for resolution in _CHECK_RESOLUTIONS:
        pixels = np.asarray(image.resize((resolution,) * 2, Image.Resampling.BICUBIC, None, 2))
        try:
            with _LOCK:
                rectangles, scores, _ = _load_dlib().detector.run(pixels)
        except MissingDetectorError:
            return False
        if any(_is_aligned(rectangle, resolution) for rectangle in rectangles):
            return False
        if max(scores, default=0) >= _CONFIDENT_DETECTION_SCORE:
            return True
    return False


def _is_aligned(rectangle: Any, resolution: int) -> bool:
    """Return whether a detection in a square of `resolution` px matches `_ALIGNED_RECTANGLE`."""
    left, top, right, bottom = _ALIGNED_RECTANGLE
    center = complex(rectangle.center().x, rectangle.center().y) / resolution
    offset = abs(center - complex(left + right, top + bottom) / 2)
    width = rectangle.width() / resolution
    return bool(offset < _MAX_CENTER_OFFSET and width > _MIN_WIDTH_RATIO * (right - left))


def _score_detection(crop: Image.Image) -> float:
    """Return the detector's score for an aligned crop. Alignment raises a true positive's score."""
    with _LOCK:
        return max(_load_dlib().detector.run(np.asarray(crop))[1], default=0)


def _refine_landmarks(image: Image.Image, landmarks: np.ndarray) -> np.ndarray:
    """Predict `landmarks` again on the aligned crop, for invariance to rotation and scale."""
    for _ in range(2):
        box = compute_face_box(landmarks)
        landmarks = box.to_photo(find_aligned_landmarks(box.cut(image, _ALIGNED_RESOLUTION)))
    return landmarks


def find_aligned_landmarks(image: Image.Image) -> np.ndarray:
    """Predict the landmarks of an aligned face, in coordinates from 0 to 1 + 1j."""
    pixels = _resize_aligned(image)
    with _LOCK:
        rectangles = [_make_rectangle(_ALIGNED_BOX, shift) for shift in _RECTANGLE_SHIFTS]
        return np.mean([_predict_landmarks(pixels, x) for x in rectangles], 0) / _ALIGNED_RESOLUTION


def embed_face(image: Image.Image) -> np.ndarray:
    """Compute dlib's 128-dimensional identity embedding of an aligned face."""
    pixels = _resize_aligned(image)
    with _LOCK:
        shape = _load_predictor()(pixels, _make_rectangle(_ALIGNED_BOX))
        return np.array(_load_recognizer().compute_face_descriptor(pixels, shape))


@functools.cache
def _load_recognizer() -> Any:
    path = _load_dlib().weights_directory / "dlib_face_recognition_resnet_model_v1.dat"
    return _load_dlib().module.face_recognition_model_v1(str(path))


def _resize_aligned(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((_ALIGNED_RESOLUTION,) * 2, Image.Resampling.LANCZOS))


def _make_rectangle(box: CropBox, shift: complex = 0) -> Any:
    """Return the expected detector output for the face in `box`, ignoring the box's rotation."""
    axis_aligned = CropBox(box.center, abs(box.side))
    edges = axis_aligned.to_photo(np.array(_ALIGNED_RECTANGLE).view(complex) + shift).view(float)
    return _load_dlib().module.rectangle(*edges.round().astype(int).tolist())


def _predict_landmarks(pixels: np.ndarray, rectangle: Any) -> np.ndarray:
    """Predict the landmarks. dlib returns pixel indices, so add 0.5 to get the pixel centers."""
    shape = _load_predictor()(pixels, rectangle)
    return np.array([complex(p.x + 0.5, p.y + 0.5) for p in shape.parts()])
