"""Write, rewrite and read small test videos."""

from contextlib import ExitStack
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

from flamejax.files.atomic import read_source_hash
from flamejax.files.video.rewrite import rewrite_frames
from tests.helpers import sample_normal

RED = (200, 30, 40)
TIME_BASE = Fraction(1, 1000)


def add_red_patch(photos, _):
    for photo in photos:
        pixels = np.array(photo.pixels)
        pixels[:16, :16, :3] = RED
        yield Image.fromarray(pixels)


def rewrite_with_patch(path):
    rewrite_frames(path, output_path := path.with_stem("out"), add_red_patch)
    assert read_source_hash(output_path)
    return output_path


def make_frames(count, height=48, width=64):
    """Return `count` smooth uint8 frames that change slowly over time."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 9 + y / 13 * c + c + n / 9) for n in range(count) for c in range(3)]
    pixels = 128 + 70 * np.reshape(waves, (count, 3, height, width)).transpose(0, 2, 3, 1)
    return (pixels + 2 * sample_normal(*pixels.shape)).astype(np.uint8)


def write_video(
    path,
    frames,
    codec="libx264",
    pixel_format="yuv420p",
    options=(),
    rotation=(),
    audio_codec=None,
    time_base=TIME_BASE,
):
    """Write a BT.709 video with a variable frame rate."""
    container_options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    with av.open(str(path), "w", container_options=container_options) as file:
        file.metadata["location"] = "+29.55-095.09/"
        video = file.add_stream(codec, 25, dict(options))
        codec_context = video.codec_context
        codec_context.height, codec_context.width = frames[0].shape[:2]
        codec_context.pix_fmt, codec_context.time_base = pixel_format, time_base
        if yuv := pixel_format.startswith("yuv"):
            codec_context.colorspace = 1
        if rotation:
            video.set_display_rotation(*rotation)
        audio = audio_codec and file.add_stream(audio_codec, 48_000, layout="mono")
        for n, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[2] == 4 else "rgb24")
            frame = frame.reformat(format=pixel_format, dst_colorspace="itu709" if yuv else None)
            frame.pts, frame.time_base = 40 * n + 900 * (n > 2), TIME_BASE
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
        if audio:
            tone = np.sin(np.arange(1920 * len(frames), dtype=np.float32) / 20)[None]
            frame = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            frame.sample_rate, frame.pts = 48_000, 0
            file.mux([*audio.encode(frame), *audio.encode(None)])
    return path


def remux_videos(path, video_paths, concatenate=False):
    """Copy videos to one file, each as a stream, or else one after another in a single stream."""
    with av.open(str(path), "w") as target, ExitStack() as stack:
        videos = [stack.enter_context(av.open(str(x))).streams.video[0] for x in video_paths]
        streams = [target.add_stream_from_template(x) for x in videos[: 1 if concatenate else None]]
        for index, video in enumerate(videos):
            for packet in filter(lambda x: x.size, video.container.demux(video)):
                offset = int(concatenate * index / video.time_base)
                packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                packet.stream = streams[0 if concatenate else index]
                target.mux(packet)
    return path


def read_video(path):
    """Return the frames, and the metadata and audio that an edit must preserve."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0))
        codec_context = file.streams.video[0].codec_context
        metadata = {
            "codec": codec_context.name,
            "pixel_format": codec_context.pix_fmt,
            "duration": file.duration,
        }
        metadata |= {
            "times": [round(x.time, 4) for x in frames],
            "colorspace": frames[0].colorspace,
        }
    with av.open(str(path)) as file:
        packets = file.demux(audio=0) if file.streams.audio else ()
        metadata["audio"] = [(x.pts, bytes(x)) for x in packets if x.size]
    interpolation = (
        Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
    )
    pixels = [frame.to_ndarray(format="rgb24", interpolation=interpolation) for frame in frames]
    return np.array(pixels, int), metadata
