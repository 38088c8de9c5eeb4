"""`rewrite_frames` converts or drops what it cannot keep in a video, and reports it in one line."""

from fractions import Fraction

import av
import numpy as np
import pytest

import flamejax
from flamejax.files.video.subtitles import is_telemetry
from tests.videos import (
    RED,
    TIME_BASE,
    make_frames,
    read_video,
    remux_videos,
    rewrite_with_patch,
    write_video,
)


def read_samples(path):
    """Return the red or the luma samples, which do not depend on the chroma location."""
    with av.open(str(path)) as file:
        frames = [
            x.to_ndarray(format="rgb24")[..., 0]
            if x.format.is_rgb
            else x.to_ndarray(format="yuv444p")[0]
            for x in file.decode(video=0)
        ]
    return np.array(frames, int)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "expected", "tolerance"),
    [
        ("a.mov", "qtrle", "rgb555be", "qtrle (rgb24", 0),
        ("a.mov", "rawvideo", "rgb565le", "png (rgb24", 0),
        ("a.mov", "rawvideo", "uyvy422", "h264 (yuv422p", 0),
        ("a.mov", "v210", "yuv422p10le", "h264 (yuv422p10le", 0),
        ("a.mkv", "rawvideo", "nv12", "ffv1 (yuv420p", 0),
        ("a.mp4", "mpeg2video", "yuv420p", "h264 (yuv420p", 3),
    ],
)
def test_uncommon_format_is_converted(
    tmp_path, caplog, name, codec, pixel_format, expected, tolerance
):
    path = write_video(
        tmp_path / name, make_frames(3), codec, pixel_format, time_base=Fraction(1, 25)
    )
    original, edited = read_video(path)[0], read_video(rewrite_with_patch(path))[0]
    assert np.abs(edited - original)[:, 24:].mean() < 3
    errors = read_samples(path.with_stem("out")) - read_samples(path)
    assert np.abs(errors)[:, 24:].mean() <= tolerance
    assert np.abs(edited[:, 2:12, 2:12].mean((0, 1, 2)) - RED).max() < 6
    (message,) = caplog.messages
    assert f"converted {codec} (" in message
    assert f"to {expected}," in message


def retime_video(path, output_path, time_base, timestamps):
    """Copy a video without B-frames, with other timestamps and a frame rate of `1 / time_base`."""
    with av.open(str(path)) as source, av.open(str(output_path), "w") as target:
        video = source.streams.video[0]
        stream = target.add_stream_from_template(video, opaque=True)
        stream.codec_context.framerate = Fraction(1, time_base)
        stream.time_base = time_base
        for timestamp, packet in zip(timestamps, source.demux(video), strict=False):
            packet.pts = packet.dts = timestamp
            packet.stream, packet.time_base, packet.duration = stream, time_base, 0
            target.mux(packet)
    return output_path


@pytest.mark.parametrize(
    ("suffix", "codec", "time_base"),
    [(".webm", "libsvtav1", TIME_BASE), (".mov", "mpeg4", Fraction(1, 90_000))],
)
def test_irregular_timestamps_are_preserved(tmp_path, suffix, codec, time_base):
    source_path = write_video(tmp_path / "source.mkv", make_frames(8), codec)
    timestamps = [int(x / 1000 / time_base) + x % 2 for x in (0, 38, 85, 131, 174, 197, 224, 247)]
    path = retime_video(source_path, tmp_path / f"a{suffix}", time_base, timestamps)
    expected, actual = read_video(path)[1], read_video(rewrite_with_patch(path))[1]
    assert len(actual["times"]) == 8
    assert (actual["codec"], actual["times"]) == (expected["codec"], expected["times"])


def read_hdr_metadata(path):
    with av.open(str(path)) as file:
        side_data = next(file.decode(video=0)).side_data
        display = np.frombuffer(side_data["MASTERING_DISPLAY_METADATA"], np.int32, 20)
        return [
            *display[::2] / display[1::2],
            *np.frombuffer(side_data["CONTENT_LIGHT_LEVEL"], "u4"),
        ]


DISPLAY = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
AV1_DISPLAY = "G(0.265,0.69)B(0.15,0.06)R(0.68,0.32)WP(0.3127,0.329)L(1000,0.005)"


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx265", {"x265-params": f"log-level=none:master-display={DISPLAY}:max-cll=900,400"}),
        ("libx264", {"x264-params": f"mastering-display={DISPLAY}:cll=900,400"}),
        ("libsvtav1", {"svtav1-params": f"mastering-display={AV1_DISPLAY}:content-light=900,400"}),
    ],
)
def test_hdr10_metadata_is_preserved(tmp_path, caplog, codec, options):
    path = write_video(tmp_path / "a.mp4", make_frames(2), codec, "yuv420p10le", options)
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000, 900, 400]
    assert read_hdr_metadata(rewrite_with_patch(path)) == pytest.approx(expected, abs=1e-4)
    assert not caplog.messages


def test_lost_interlacing_and_stereo_layout_are_reported_in_one_line(tmp_path, caplog):
    options = {"flags": "+ildct", "x264-params": "frame-packing=3"}
    rewrite_with_patch(path := write_video(tmp_path / "a.mp4", make_frames(2), options=options))
    assert caplog.messages == [
        f"{path}: converted h264 (yuv420p, interlaced) to h264 (yuv420p, progressive); "
        "dropped the stereo layout."
    ]


def test_frames_of_another_size_are_letterboxed(tmp_path, caplog):
    frames = [np.full((2, *shape, 3), 200, np.uint8) for shape in ((48, 64), (96, 48))]
    paths = [write_video(tmp_path / f"{i}.webm", x, "libvpx") for i, x in enumerate(frames)]
    path = remux_videos(tmp_path / "a.webm", paths, concatenate=True)
    is_bright = read_video(rewrite_with_patch(path))[0][:, 24:].mean((1, 3)) > 100
    assert is_bright.sum(1).tolist() == [64, 64, 24, 24]
    assert "letterboxed the frames of other sizes to 64x48" in caplog.text


def test_second_video_stream_is_reported(tmp_path, caplog):
    path = remux_videos(tmp_path / "a.mp4", [write_video(tmp_path / "b.mp4", make_frames(2))] * 2)
    rewrite_with_patch(path)
    assert caplog.messages == [f"{path}: dropped video stream 1."]


def test_unsupported_audio_is_converted_to_aac(tmp_path, caplog):
    path = write_video(tmp_path / "a.mov", make_frames(6), audio_codec="pcm_mulaw")
    with av.open(str(rewrite_with_patch(path.rename(tmp_path / "a.mp4")))) as file:
        samples = np.concatenate([x.to_ndarray()[0] for x in file.decode(audio=0)])
    expected = np.sin(np.arange(6 * 1920) / 20)
    assert np.abs(samples[: len(expected)] - expected).mean() < 0.05
    assert "converted pcm_mulaw audio to aac" in caplog.text


def test_oversized_video_error_names_pixel_limit(tmp_path, monkeypatch):
    for module in ("containers", "codecs"):
        monkeypatch.setattr(f"flamejax.files.video.{module}.MAX_PIXELS", 3000)
    with pytest.raises(flamejax.InputError, match="more than 3,000 pixels per frame"):
        rewrite_with_patch(write_video(tmp_path / "a.mp4", make_frames(2)))


def make_mov_text(text, trailer=b""):
    return len(text.encode()).to_bytes(2) + text.encode() + trailer


def test_location_subtitles_are_dropped_and_others_kept(tmp_path, caplog):
    cues = [b"Hello.", b"ISO 100, GPS (8.5417, 47.3769, 19)", b"Goodbye."]
    video_path = write_video(tmp_path / "b.mkv", make_frames(3), "ffv1")
    with av.open(str(video_path)) as source, av.open(str(tmp_path / "a.mkv"), "w") as target:
        video = target.add_stream_from_template(source.streams.video[0], opaque=True)
        subtitles = target.add_mux_stream("subrip")
        for cue, packet in zip(map(av.Packet, cues), source.demux(), strict=False):
            cue.pts, cue.dts, cue.duration, cue.time_base = packet.pts, packet.pts, 30, TIME_BASE
            packet.stream, cue.stream = video, subtitles
            target.mux([packet, cue])
    with av.open(str(rewrite_with_patch(tmp_path / "a.mkv"))) as file:
        actual = [(x.pts, bytes(x)) for x in file.demux(subtitles=0) if x.size]
    assert actual == [(0, b"Hello."), (80, b"Goodbye.")]
    assert "dropped the subtitles that contain a location" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("F/2.8, GPS (8.54, 47.37, 19)", True),
        ("[iso : 100] [latitude: 47.37] [longtitude: 8.54]", True),
        ("HOME(149.0251,-20.2532) 2017.08.05", True),
        ("$GPRMC,123519,A,4807.03,N,01131.00,E", True),
        ("52 km/h N47.37 E8.54", True),
        ("47°22'36\"N 8°32'30\"E", True),
        ("+47.376+008.541/", True),
        ("47,3769 8,5417", True),
        ('{"lat":473769000,"lon":85417000}', True),
        ("Turn on the GPS. 5 minutes later: 20° and rain.", False),
        ("Pi is 3.14159, and it costs 1.000 or 2.000 euros, not $4.99.", False),
        ("Mam 20 lat, 3 miesiące.\nSee you at 10:30.", False),
        (r"0,0,Default,,0,0,0,,{\pos(320.1234,240.5678)}Hello", False),
        ("", False),
    ],
)
def test_is_telemetry_detects_coordinates(text, expected):
    assert is_telemetry(text.encode(), "subrip") == expected
    assert is_telemetry(make_mov_text(text), "mov_text") == expected


def test_is_telemetry_detects_binary_data_but_not_styles():
    assert is_telemetry(make_mov_text("", np.array([47.3769, 8.5417]).tobytes()), "mov_text")
    assert is_telemetry(make_mov_text("\x01\x1c\x3d"), "mov_text")
    assert not is_telemetry(make_mov_text("Hello", b"\0\0\0\x0astyl\0\0"), "mov_text")
