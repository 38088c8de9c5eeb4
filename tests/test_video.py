"""`edit_frames`, `edit_clip`, tracking, and videos in the CLI."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageOps

import flamejax
from flamejax.alignment.align import AlignmentOptions
from flamejax.alignment.tracking import track_faces
from flamejax.cli.edit import main
from flamejax.fitting.scan import scan_video
from flamejax.imaging.photos import read_photo
from tests.helpers import assert_cli_error, run_cli, sample_normal, write_photos
from tests.videos import make_frames, read_video, write_video


@pytest.fixture(scope="module")
def portrait(astronaut):
    return astronaut.crop((100, 0, 356, 240))


def make_translating_frames(image, count):
    """Translate `image` by 2 px per frame, and add noise with a std of 2 out of 255."""
    pixels = np.asarray(image, float)
    frames = (
        np.roll(pixels, 2 * n, 1) + 2 * sample_normal(*pixels.shape, seed=n) for n in range(count)
    )
    return [np.rint(frame).clip(0, 255).astype(np.uint8) for frame in frames]


def track_boxes(frames, **options):
    return [
        x for _, x in track_faces(map(read_photo, frames), "faces", AlignmentOptions(**options))
    ]


@pytest.mark.slow
def test_eyeglasses_are_temporally_stable_on_translating_face(model_64px, portrait, caplog):
    frames, empty = make_translating_frames(portrait, 6), np.zeros((240, 256, 3), np.uint8)
    *edited, unchanged, restarted = flamejax.edit_frames(
        model_64px, [*frames, empty, frames[0]], "eyeglasses"
    )
    edits = np.array([np.roll(edited[n] - frames[n].astype(float), -2 * n, 1) for n in range(6)])
    assert (np.abs(edits[:, 95:112, 95:155]).mean((1, 2, 3)) > 25).all()
    temporal_changes, magnitudes = (
        np.sqrt(np.sum(x**2, (1, 2, 3))) for x in (np.diff(edits, axis=0), edits[1:])
    )
    assert (temporal_changes < 0.05 * magnitudes).all()
    assert np.array_equal(unchanged, empty)
    assert np.array_equal(restarted, edited[0])
    assert "1 of 8 frames have no face" in caplog.text


def test_tracked_box_size_is_stable_under_noise(portrait):
    boxes = [
        tracked[0]
        for tracked in track_boxes(make_translating_frames(portrait.resize((512, 480)), 8))
    ]
    assert np.abs(np.diff([box.side for box in boxes])).mean() < 0.1


def test_tracked_box_follows_camera_shake_without_lag(portrait):
    transforms = [(0, 0, 0), (6, -3, 2), (-5, 4, -3), (3, 7, 1)]
    frames = [
        portrait.rotate(angle, Image.Resampling.BICUBIC, center=(128, 120), translate=(x, y))
        for x, y, angle in transforms
    ]
    first, *_ = boxes = [tracked[0] for tracked in track_boxes(frames)]
    for (x, y, angle), box in zip(transforms, boxes, strict=True):
        rotation, pivot = np.exp(-1j * np.radians(angle)), 128 + 120j
        assert abs(box.center - (pivot + complex(x, y) + rotation * (first.center - pivot))) < 0.7
        assert abs(box.side - rotation * first.side) < 2


@pytest.fixture(scope="module")
def other_face(model_64px):
    w = flamejax.map_latents(model_64px.generator, np.random.RandomState(11).randn(512), 0.5)
    return flamejax.to_image(flamejax.synthesize(model_64px.generator, w))


def test_tracker_ignores_bystander_after_large_occlusion(portrait, other_face):
    scene = Image.new("RGB", (400, 240), "gray")
    scene.paste(other_face.resize((120, 120)), (270, 0))
    occluded = scene.copy()
    occluded.paste("black", (0, 0, 256, 240))
    scene.paste(portrait)
    boxes = track_boxes([scene, occluded, scene])
    assert [[box.center.real < 256 for box in x.values()] for x in boxes] == [[True], [], [True]]


@pytest.mark.slow
def test_tracker_drops_track_when_face_fades_into_another(face, other_face):
    start, end = (x.resize((160, 160)) for x in (face, other_face))
    boxes = track_boxes([Image.blend(start, end, x) for x in np.linspace(0, 1, 12)])
    assert (len(boxes[1]), len(boxes[-1])) == (1, 0)


@pytest.mark.slow
def test_tracker_keeps_identity_through_occlusion(portrait, other_face):
    def make_scene(size, occluded=False):
        image = Image.new("RGB", (512, 240), "gray")
        image.paste(portrait)
        image.paste(other_face.resize((size, size)), (270, 0))
        image.paste("gray", (70, 60, 180, 170) if occluded else (0, 0, 0, 0))
        return image

    frames = [
        make_scene(150),
        make_scene(180),
        make_scene(210),
        make_scene(210, occluded=True),
        make_scene(210),
    ]
    is_left = [[box.center.real < 256 for box in x.values()] for x in track_boxes(frames)]
    assert is_left == [[True], [True], [True], [], [True]]
    assert [len(x) for x in track_boxes(frames[2:], face="all")] == [2, 1, 2]
    darkened = frames[2].copy()
    darkened.paste(portrait.point(lambda value: 0.7 * value))
    assert all(x.popitem()[1].center.real < 256 for x in track_boxes([*frames[:3], darkened]))
    after_cuts = track_boxes([frames[0], ImageOps.mirror(frames[3]), ImageOps.mirror(frames[4])])
    assert [[box.center.real < 256 for box in x.values()] for x in after_cuts] == [
        [True],
        [],
        [False],
    ]


@pytest.mark.slow
def test_cli_edits_videos_and_photos_together(model_8px, model_directory, tmp_path, capsys):
    directory, output_directory = write_photos(tmp_path / "in", 1), tmp_path / "out"
    first, *rest = frames = [Image.fromarray(x) for x in make_frames(3)]
    first.save(directory / "wave.png", save_all=True, append_images=rest)
    video = write_video(directory / "0.MP4", make_frames(3), audio_codec="aac")
    (tmp_path / "bad.mov").write_text("not a video")
    options = "--model", model_directory, "--out", output_directory, "--edit", "smile"
    assert "1 of 4 inputs" in assert_cli_error(
        main, directory, tmp_path / "bad.mov", *options, video
    )
    assert "bad.mov is corrupt" in capsys.readouterr().err
    run_cli(main, video, *options)
    names = {"0.png", "0-2.MP4", "wave.png", "sheet.png", "codes.npz"}
    assert {path.name for path in output_directory.iterdir()} == names
    (original, metadata), (edited, edited_metadata) = (
        read_video(video),
        read_video(output_directory / "0-2.MP4"),
    )
    assert edited_metadata == metadata
    assert np.abs(edited - original).mean((1, 2, 3)).min() > 5
    with Image.open(output_directory / "wave.png") as result:
        for index, expected in enumerate(flamejax.edit_frames(model_8px, frames, {"smile": 1})):
            result.seek(index)
            assert np.array_equal(result, expected)
    assert "takes no sweep" in assert_cli_error(main, video, *options, "pose=0:1:3")
    with pytest.raises(flamejax.InputError, match="is an input"):
        flamejax.edit_clip(model_8px, video, video, "smile")


def test_video_without_face_raises(model_64px, tmp_path):
    with pytest.raises(flamejax.InputError, match="in any of its 2 frames"):
        flamejax.edit_clip(
            model_64px, write_video(tmp_path / "a.mp4", make_frames(2)), tmp_path / "b.mp4", "smile"
        )
    assert not (tmp_path / "b.mp4").exists()


@pytest.fixture
def searched_frames(monkeypatch):
    """Replace the scan's detector by one that finds a face in a bright frame, and record calls."""
    frames = []

    def detect_faces(image, only_largest):
        frames.append(image)
        return [None] * int(np.mean(image) > 128)

    monkeypatch.setattr("flamejax.fitting.scan.detect_faces", detect_faces)
    monkeypatch.setattr("flamejax.fitting.scan.estimate_search_cost", lambda size: 1)
    return frames


def test_faceless_video_is_rejected_from_samples(
    model_64px, searched_frames, tmp_path, monkeypatch
):
    monkeypatch.setattr("flamejax.alignment.tracking.find_face_boxes", None)
    video = write_video(tmp_path / "a.mp4", np.zeros((100, 16, 16, 3), np.uint8))
    with pytest.raises(flamejax.InputError, match="in any of its 100 frames"):
        flamejax.edit_clip(model_64px, video, tmp_path / "b.mp4", "smile")
    assert len(searched_frames) == 7  # The endpoints, and every 0.9 s of 4.9 s.


# Frame 2 is on screen for 0.94 s, and each other frame for 0.04 s.
@pytest.mark.parametrize(("start", "count"), [(1, 3), *((x, 25) for x in range(3, 75, 7))])
def test_scan_covers_face_that_is_visible_for_one_second(searched_frames, tmp_path, start, count):
    frames = np.zeros((150, 16, 16, 3), np.uint8)
    frames[start : start + count] = 255
    hints = [hint() for hint in scan_video(write_video(tmp_path / "a.mp4", frames))]
    assert hints[start : start + count] == [True] * count
    assert not any(hints[start + count + 23 :])


def test_tracker_searches_only_hinted_frames(portrait):
    hints = [lambda: False, lambda: True, lambda: False]
    tracked = track_faces([read_photo(portrait)] * 3, "faces", AlignmentOptions(), hints)
    assert [list(boxes) for _, boxes in tracked] == [[], [0], [0]]


def test_tracker_ignores_detection_with_low_score(portrait, monkeypatch):
    monkeypatch.setattr("flamejax.alignment.detection._score_detection", lambda crop: 0)
    assert track_boxes([portrait]) == [{}]
    assert len(flamejax.find_frames(portrait, "faces")) == 1


def test_aligned_video_rejects_second_face(face):
    with pytest.raises(flamejax.InputError, match="no face number 2"):
        track_boxes([face], aligned=True, face=2)


@pytest.mark.slow
def test_peak_memory_is_independent_of_frame_count(model_8px, tmp_path):
    peaks = []
    for count in (2, 8, 120):
        video_path = write_video(
            tmp_path / f"{count}.mp4", make_frames(count, 96, 128), audio_codec="aac"
        )
        tracemalloc.start()
        flamejax.edit_clip(model_8px, video_path, tmp_path / "out.mp4", {})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 112 * 96 * 128  # A third of the added frames.
