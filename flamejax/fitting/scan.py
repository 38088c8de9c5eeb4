"""Search a sample of a video's frames for faces, so that most faceless frames need no search."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from flamejax.alignment.detection import detect_faces, estimate_search_cost
from flamejax.alignment.tracking import FaceHint
from flamejax.errors import InputError
from flamejax.imaging.photos import Photo

# In seconds, so a face that is visible for 1 s is in a sample. Smaller frames, which are cheaper to
# search, have a proportionally shorter interval.
_MAX_SAMPLE_INTERVAL = 0.9


def scan_video(path: Path) -> Iterator[FaceHint]:
    """Return a hint for each frame: whether the previous or the next sample has a face.

    A sample is searched only when a hint needs it, which a tracked face avoids.

    Raises:
        InputError: If no sample has a face. This needs no frame to be encoded.
    """
    frame_count = 0
    for index, has_face in _iterate_samples(path):
        if has_face():
            return _iterate_hints(path)
        frame_count = index + 1
    raise make_faceless_error(str(path), frame_count)


def make_faceless_error(name: str, frame_count: int) -> InputError:
    return InputError(f"{name} has no face to edit in any of its {frame_count} frames.")


def _iterate_samples(path: Path) -> Iterator[tuple[int, FaceHint]]:
    from flamejax.files.video.sampling import sample_frames  # PyAV is optional.

    def search_frame(read_frame: Callable[[], Photo]) -> bool:
        return bool(detect_faces(read_frame().to_srgb(), only_largest=True))

    samples = sample_frames(path, lambda size: _MAX_SAMPLE_INTERVAL * estimate_search_cost(size))
    for index, read_frame in samples:
        yield index, functools.cache(functools.partial(search_frame, read_frame))


def _iterate_hints(path: Path) -> Iterator[FaceHint]:
    def combine_hints(before: FaceHint, after: FaceHint) -> FaceHint:
        return lambda: before() or after()

    for (start, before), (end, after) in itertools.pairwise(_iterate_samples(path)):
        yield from itertools.repeat(combine_hints(before, after), end - start)
