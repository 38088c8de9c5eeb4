"""`rewrite_frames` preserves everything in a video or animation but the edited pixels."""

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import flamejax
from flamejax.files.video.rewrite import rewrite_frames
from tests.videos import RED, make_frames, read_video, rewrite_with_patch, write_video

QUIET_X265_OPTIONS = {"x265-params": "log-level=none"}


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options", "audio_codec", "tolerance"),
    [
        ("a.mp4", "libx264", "yuv420p", {}, "aac", 3),
        ("a.MOV", "libx265", "yuv420p10le", QUIET_X265_OPTIONS, "aac", 3),
        ("a.mov", "prores_ks", "yuv422p10le", {}, "pcm_s16le", 3),
        ("a.mov", "mjpeg", "yuvj420p", {}, None, 3),
        ("a.m4v", "mpeg4", "yuv420p", {}, None, 3),
        ("a.webm", "libvpx-vp9", "yuv420p", {}, "libopus", 3),
        ("a.webm", "libvpx", "yuv420p", {}, None, 3),
        ("a.mp4", "libx264", "yuv420p", {"qp": "0"}, None, 0),
        ("a.mp4", "libx264", "yuv444p10le", {"qp": "0"}, None, 0),
        ("a.mp4", "libx264rgb", "rgb24", {"qp": "0"}, None, 0),
        ("a.mp4", "libx265", "yuv420p", {"x265-params": "log-level=none:lossless=1"}, None, 0),
        ("a.webm", "libvpx-vp9", "yuv420p", {"lossless": "1"}, None, 0),
        ("a.mkv", "ffv1", "yuv420p", {}, "flac", 0),
        ("a.mov", "png", "rgb24", {}, None, 0),
        ("a.mov", "qtrle", "argb", {}, None, 0),
    ],
)
def test_rewrite_preserves_codec_timestamps_and_audio(
    tmp_path, caplog, name, codec, pixel_format, options, audio_codec, tolerance
):
    video_path = write_video(
        tmp_path / name, make_frames(6), codec, pixel_format, options, audio_codec=audio_codec
    )
    (original, metadata), (edited, edited_metadata) = (
        read_video(video_path),
        read_video(output_path := rewrite_with_patch(video_path)),
    )
    assert edited_metadata == metadata
    assert bool(metadata["audio"]) == bool(audio_codec)
    assert np.abs(edited - original)[:, 24:].mean() <= tolerance
    assert np.abs(edited[:, 2:12, 2:12].mean((0, 1, 2)) - RED).max() < 5
    assert b"29.55" not in output_path.read_bytes()
    assert not caplog.messages


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_rewrite_applies_display_rotation(tmp_path, quarter_turns, mirrored):
    rotation = 90 * quarter_turns, mirrored
    video_path = write_video(
        tmp_path / "a.mp4", make_frames(2), "libx264", "yuv444p", {"qp": "0"}, rotation
    )
    expected = np.rot90(read_video(video_path)[0], quarter_turns, (1, 2))[
        :, :, :: -1 if mirrored else 1
    ]
    actual = read_video(output_path := rewrite_with_patch(video_path))[0]
    assert np.abs(actual - expected)[:, 24:].max() <= 1
    with av.open(str(output_path)) as file:
        assert next(file.decode(video=0)).rotation == 0


def test_rewrite_preserves_webm_alpha(tmp_path):
    frames = make_frames(2)[..., [0, 1, 2, 0]]
    output_path = rewrite_with_patch(
        write_video(tmp_path / "a.webm", frames, "libvpx-vp9", "yuva420p")
    )
    decoded = []

    def record_frames(photos, _):
        for photo in photos:
            decoded.append(np.asarray(photo.pixels, int))
            yield photo.pixels

    rewrite_frames(output_path, output_path.with_stem("again"), record_frames)
    assert np.abs(np.array(decoded) - frames)[..., 3].mean() < 5


def read_animation(path):
    with Image.open(path) as image:
        frames = [
            (np.asarray(frame.convert("RGBA"), int), frame.info["duration"])
            for frame in ImageSequence.Iterator(image)
        ]
        pixels, durations = zip(*frames, strict=True)
        pixels = np.array(pixels)
        return pixels * (pixels[..., 3:] > 0), (image.format, durations, image.info.get("loop"))


@pytest.mark.parametrize("has_alpha", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.gif", {"disposal": 2}, 0.1),
        ("a.gif", {"disposal": 2, "loop": 3}, 0.1),
        ("a.png", {"loop": 2}, 0),
        ("a.webp", {"lossless": True}, 0),
        ("a.webp", {"quality": 80, "loop": 1}, 2),
        ("a.avif", {}, 2),
    ],
)
def test_rewrite_preserves_animation_timing_and_unedited_pixels(
    tmp_path, name, options, tolerance, has_alpha
):
    first, *rest = frames = [Image.fromarray(x) for x in make_frames(3)]
    for n, frame in enumerate(frames if has_alpha else ()):
        frame.putalpha(255)
        frame.paste((0, 0, 0, 0), (30 + 8 * n, 30, 40 + 8 * n, 40))
    video_path = tmp_path / name
    first.save(video_path, save_all=True, append_images=rest, duration=[40, 120, 70], **options)
    (original, metadata), (edited, edited_metadata) = (
        read_animation(video_path),
        read_animation(rewrite_with_patch(video_path)),
    )
    assert edited_metadata == metadata
    assert np.abs(edited - original)[:, 24:].mean() <= tolerance
    assert np.abs(edited[:, 2:12, 2:12, :3].mean((0, 1, 2)) - RED).max() < 5


@pytest.mark.parametrize("name", ["a.mp4", "a.webm", "a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("fraction", [0, 0.4, 0.8])
def test_truncated_video_raises_and_writes_nothing(tmp_path, name, fraction):
    video_path, frames = tmp_path / name, make_frames(30)
    if name in ("a.mp4", "a.webm"):
        write_video(video_path, frames, "libx264" if name == "a.mp4" else "libvpx")
    else:
        first, *rest = map(Image.fromarray, frames)
        first.save(video_path, save_all=True, append_images=rest)
    video_path.write_bytes(video_path.read_bytes()[: int(fraction * video_path.stat().st_size)])
    with pytest.raises(flamejax.InputError, match=name):
        rewrite_with_patch(video_path)
    assert list(tmp_path.iterdir()) == [video_path]


def test_corrupt_video_packet_raises(tmp_path):
    video_path = write_video(tmp_path / "a.mp4", make_frames(30))
    data = bytearray(video_path.read_bytes())
    offset = (data.index(b"mdat") + 3 * len(data)) // 4
    data[offset : offset + 200] = bytes(range(200))
    video_path.write_bytes(data)
    with pytest.raises(flamejax.InputError, match="corrupt"):
        rewrite_with_patch(video_path)


def test_rewrite_accepts_h264_in_webm(tmp_path):
    video_path = write_video(tmp_path / "a.mkv", make_frames(3)).rename(tmp_path / "a.webm")
    assert read_video(rewrite_with_patch(video_path))[1] == read_video(video_path)[1]


def test_rewrite_adds_edit_color_to_full_gif_palette(tmp_path):
    grays = (np.arange(48 * 64) % 256).astype(np.uint8).reshape(48, 64)
    first, second = Image.fromarray(grays), Image.fromarray(grays[::-1])
    first.save(tmp_path / "a.gif", save_all=True, append_images=[second], duration=50)
    assert (read_animation(rewrite_with_patch(tmp_path / "a.gif"))[0][:, :16, :16, :3] == RED).all()


def test_gif_frame_with_over_256_colors_keeps_231_most_frequent(tmp_path):
    indices = (1 + np.arange(48 * 64) % 200).astype(np.uint8).reshape(48, 64)
    first, second = Image.fromarray(indices), Image.fromarray(indices.copy())
    second.paste(0, (0, 0, 64, 40))  # The first frame shows through, with its own palette.
    first.putpalette([x for i in range(256) for x in (0, i, 0)])
    second.putpalette([x for i in range(256) for x in (0, 0, i)])
    options = {"duration": 50, "disposal": 1, "transparency": 0, "optimize": False}
    first.save(path := tmp_path / "a.gif", save_all=True, append_images=[second], **options)
    original, edited = (read_animation(x)[0][1] for x in (path, rewrite_with_patch(path)))
    is_exact = (original == edited).all(-1)
    assert len(np.unique(original.reshape(-1, 4), axis=0)) > 256
    assert len(np.unique(original[is_exact], axis=0)) >= 231
    assert is_exact[16:40].all()


@pytest.mark.parametrize("plays_once", [False, True])
def test_lost_avif_loop_count_is_reported(tmp_path, caplog, plays_once):
    first, *rest = map(Image.fromarray, make_frames(2))
    first.save(path := tmp_path / "a.avif", save_all=True, append_images=rest, duration=50)
    if plays_once:  # Set the durations, and clear the edit list's repeat flag.
        data = path.read_bytes().replace(b"\xff" * 8, (100).to_bytes(8))
        path.write_bytes(data.replace(b"elst\1\0\0\1", b"elst\1\0\0\0"))
    rewrite_with_patch(path)
    assert ("dropped the loop count" in caplog.text) == plays_once


def test_concat_playlist_is_rejected(tmp_path):
    write_video(tmp_path / "other.mp4", make_frames(2))
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(flamejax.InputError, match="corrupt"):
        rewrite_with_patch(tmp_path / "a.mp4")


def test_animation_above_pixel_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr("flamejax.files.video.animations.MAX_PIXELS", 2 * 48 * 64)
    first, *rest = map(Image.fromarray, make_frames(3))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest)
    with pytest.raises(flamejax.InputError, match="in all its frames"):
        rewrite_with_patch(tmp_path / "a.gif")
    with pytest.raises(flamejax.InputError, match="is a video"):
        flamejax.read_photo(tmp_path / "a.gif")
