"""Read a video's frames at intervals, without converting the others to RGB."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from flamejax.files.video.codecs import create_decoder
from flamejax.files.video.containers import open_input
from flamejax.files.video.frames import apply_orientation, make_decoded_frame
from flamejax.imaging.photos import Photo


def sample_frames(
    path: Path, get_interval: Callable[[tuple[int, int]], float]
) -> Iterator[tuple[int, Callable[[], Photo]]]:
    """Yield the first and the last frame, and the frame on screen at each multiple of an interval.

    Args:
        path: A video that `rewrite_frames` has validated.
        get_interval: Returns the interval in seconds for a frame size.

    Yields:
        The frame's index, and a function that converts it to an upright photo.
    """

    def read_frame(frame: Any) -> Photo:
        upright = apply_orientation(frame)
        return make_decoded_frame(frame, (upright.width, upright.height), str(path)).photo

    with open_input(path) as source:
        video: Any = source.streams.best("video")
        decoder = create_decoder(video)
        frames = (frame for packet in source.demux(video) for frame in decoder.decode(packet))
        pairs: Iterator[tuple[Any, Any]] = itertools.pairwise(itertools.chain(frames, [None]))
        for index, (frame, following) in enumerate(pairs):
            interval = get_interval((frame.width, frame.height))
            is_endpoint = index == 0 or following is None
            if is_endpoint or frame.time // interval != following.time // interval:
                yield index, partial(read_frame, frame)
