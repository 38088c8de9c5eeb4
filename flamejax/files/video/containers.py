"""Rewrite videos with PyAV: the video stream is re-encoded, and audio and subtitles are copied."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
from PIL import Image

from flamejax.errors import InputError
from flamejax.files.video.codecs import add_copied_stream, add_video_stream, create_decoder
from flamejax.files.video.frames import DecodedFrame, make_decoded_frame, make_video_frame
from flamejax.files.video.subtitles import is_telemetry
from flamejax.imaging.photos import MAX_PIXELS, Photo

# FFmpeg detects the format from the contents, and a playlist would make it open other files.
_INPUT_OPTIONS = {"format_whitelist": "mov,matroska"}
_MUXERS = {".mov": "mov", ".webm": "webm", ".mkv": "matroska"}
_WEBM_CODECS = {"av1", "opus", "vorbis", "vp8", "vp9", "webvtt"}
_MAX_MISSING_SECONDS = 0.15  # A video this much shorter than its declared duration is truncated.
_SIDE_DATA_NAMES = {  # The side data that affects playback, so that its loss is reported.
    "MASTERING_DISPLAY_METADATA": "the mastering-display metadata",
    "CONTENT_LIGHT_LEVEL": "the content-light metadata",
    "DYNAMIC_HDR_PLUS": "the HDR10+ metadata",
    "DOVI_METADATA": "the Dolby Vision metadata",
    "ICC_PROFILE": "the ICC profile",
    "SPHERICAL": "the spherical projection",
    "STEREO3D": "the stereo layout",
    "A53_CC": "the closed captions",
}
_log = logging.getLogger(__name__)


def rewrite_video(
    input_path: Path,
    output_path: Path,
    edit_frames: Callable[..., Iterator[Image.Image]],
    comment: bytes,
) -> None:
    """Implement `rewrite_frames` for videos, streaming the frames and preserving timestamps.

    One warning lists everything that was converted or dropped.
    """
    try:
        _check_input(input_path)
        input_codec, first_frame = _read_first_frame(input_path)
        with (
            open_input(input_path) as source,
            av.open(str(output_path), "w", _choose_muxer(source, output_path)) as target,
        ):
            target.metadata["comment"] = comment.decode()
            changes = _transcode_video(source, target, first_frame, edit_frames, input_path)
    except av.FFmpegError as error:
        if isinstance(error, OSError) and error.filename == str(output_path):
            raise  # A write error, such as a full disk.
        raise InputError(f"{input_path} is corrupt or not a video: {error.strerror}.") from None
    changes += _list_format_changes(input_codec, first_frame, *_read_first_frame(output_path))
    if changes:
        _log.warning("%s: %s.", input_path, "; ".join(changes))


def open_input(path: Path) -> Any:
    return av.open(str(path.resolve()), container_options=_INPUT_OPTIONS)


def _choose_muxer(source: Any, output_path: Path) -> str:
    """Return FFmpeg's muxer name. Browsers write non-WebM codecs to .webm files as Matroska."""
    name = _MUXERS.get(output_path.suffix.lower(), "mp4")
    codecs = {x.codec_context.codec.canonical_name for x in source.streams if x.codec_context}
    return "matroska" if name == "webm" and not codecs <= _WEBM_CODECS else name


def _check_input(path: Path) -> None:
    """Reject an undecodable, oversized or truncated file. FFmpeg ignores truncation."""
    with open_input(path) as source:
        if not source.streams.video:
            raise InputError(f"{path} has no video stream.")
        if not (decoder := source.streams.best("video").codec_context):
            raise InputError(f"{path} has an unknown video codec. Convert it to H.264.")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels per frame. Downscale it.")
        end_time, is_corrupt = 0.0, False
        for packet in source.demux():
            if packet.pts is not None:
                end_pts = packet.pts + (packet.duration or 0)
                end_time = max(end_time, float(end_pts * packet.time_base))
            is_corrupt |= packet.is_corrupt
        if is_corrupt or end_time < (source.duration or 0) / av.time_base - _MAX_MISSING_SECONDS:
            raise InputError(f"{path} is truncated or corrupt. Copy or download it again.")


def _read_first_frame(path: Path) -> tuple[str, Any]:
    """Return the name of the video's codec, and its first frame."""
    with open_input(path) as source:
        decoder = create_decoder(video := source.streams.best("video"))
        for packet in source.demux(video):
            if frames := decoder.decode(packet):
                return decoder.codec.canonical_name, frames[0]
    raise InputError(f"{path} has no video frames.")


def _list_format_changes(
    input_codec: str, input_frame: Any, output_codec: str, output_frame: Any
) -> list[str]:
    before, after = (
        f"{codec} ({x.format.name}, {'interlaced' if x.interlaced_frame else 'progressive'})"
        for codec, x in ((input_codec, input_frame), (output_codec, output_frame))
    )
    changes = [f"converted {before} to {after}"] if before != after else []
    return changes + [
        f"dropped {name}"
        for key, name in _SIDE_DATA_NAMES.items()
        if key in input_frame.side_data and key not in output_frame.side_data
    ]


def _transcode_video(
    source: Any,
    target: Any,
    first_frame: Any,
    edit_frames: Callable[..., Iterator[Image.Image]],
    input_path: Path,
) -> list[str]:
    """Write the streams of `source` to `target`, and list what was converted or dropped."""
    decoder = create_decoder(video := source.streams.best("video"))
    if not (output_video := add_video_stream(target, video, first_frame)):
        raise InputError(f"No encoder accepts the {decoder.name} frames of {input_path}.")
    encoder = output_video.codec_context
    size = encoder.width, encoder.height
    changes, output_streams, converted_streams = set(), {}, {}
    for stream in source.streams:
        if output_stream := add_copied_stream(target, stream):
            output_streams[stream.index] = output_stream
            if output_stream.codec_context.is_encoder:
                converted_streams[stream.index] = output_stream
                changes.add(f"converted {stream.codec_context.name} audio to aac")
        elif stream.index != video.index and stream.type != "data":  # Data streams are metadata.
            changes.add(f"dropped {stream.type} stream {stream.index}")
    packets: deque[Any] = deque()
    pending_frames: deque[DecodedFrame] = deque()
    timings: dict[int, tuple[int, int]] = {}

    def decode_photos() -> Iterator[Photo]:
        for packet in source.demux():
            if packet.stream.index in output_streams and packet.size:
                packets.append(packet)
            for frame in decoder.decode(packet) if packet.stream.index == video.index else ():
                if frame.is_corrupt:
                    raise InputError(f"{input_path} is corrupt at {frame.time:.1f} s.")
                pending_frames.append(decoded := make_decoded_frame(frame, size, str(input_path)))
                yield decoded.photo

    def copy_packets() -> None:
        while packets:
            packet = packets.popleft()
            codec = packet.stream.codec_context.codec
            if output_stream := converted_streams.get(packet.stream.index):
                target.mux([x for frame in packet.decode() for x in output_stream.encode(frame)])
            elif codec.text_sub and is_telemetry(bytes(packet), codec.canonical_name):
                changes.add("dropped the subtitles that contain a location or binary telemetry")
            else:
                packet.stream = output_streams[packet.stream.index]
                target.mux(packet)

    def write_frame(frame: Any) -> None:
        for packet in output_video.encode(frame):
            packet.pts, packet.duration = timings.pop(packet.pts)
            packet.dts, packet.time_base = packet.pts, video.time_base
            target.mux(packet)
        copy_packets()

    for index, image in enumerate(edit_frames(decode_photos(), video.frames or None)):
        unedited = pending_frames.popleft()
        if unedited.is_resized:
            changes.add("scaled and letterboxed the frames of other sizes to {}x{}".format(*size))
        timings[index] = unedited.original.pts, unedited.original.duration
        frame = make_video_frame(image, unedited, encoder.pix_fmt)
        frame.pts, frame.time_base = index, encoder.time_base
        write_frame(frame)
    write_frame(None)
    for output_stream in converted_streams.values():
        target.mux(output_stream.encode(None))
    return sorted(changes)
