"""`python -m flamejax.edit`."""

import json
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import flamejax
from flamejax.alignment.detection import embed_face
from flamejax.batching import map_batches
from flamejax.cli.edit import main
from tests.helpers import (
    assert_cli_error,
    assert_close,
    read_pixels,
    run_cli,
    sample_normal,
    stub_reference_images,
    write_photos,
)


@pytest.fixture
def options(model_directory, tmp_path):
    return "--model", model_directory, "--out", tmp_path / "out", "--refine", 0


def render_pixels(model, w):
    return np.asarray(flamejax.to_image(flamejax.synthesize(model.generator, w))).astype(int)


def map_seed(model, seed):
    return flamejax.map_latents(model.generator, np.random.RandomState(seed).randn(6), 0.7)


def test_seeds_match_nvidia_and_edits_are_summed(model_8px, options, tmp_path):
    run_cli(main, "--seeds", 7, 8, "--edit", "Smile=0.5", "pose", *options)
    w = map_seed(model_8px, 8)
    edited = w + 0.5 * model_8px.directions["smile"].offset + model_8px.directions["pose"].offset
    assert (
        np.abs(read_pixels(tmp_path / "out/seed0008.png") - render_pixels(model_8px, edited)).max()
        <= 1
    )
    names, latents = flamejax.load_codes(tmp_path / "out/codes.npz", model_8px.generator)
    assert names == ["seed0007", "seed0008"]
    assert_close(latents[1], w, 1e-5)
    assert read_pixels(tmp_path / "out/sheet.png").shape[1] == 3 * 132 + 4


def test_cli_reads_latent_and_direction_files(model_8px, options, tmp_path):
    latents, offset = sample_normal(2, 4, 12), sample_normal(12)
    np.savez(tmp_path / "codes.npz", **{"../up.jpg": latents[0], "sheet": latents[1]})
    (tmp_path / "a=b.json").write_text(json.dumps({"one": [0] * 12, "two": offset.tolist()}))
    run_cli(main, tmp_path / "codes.npz", "--edit", f"{tmp_path}/a=b.json:two=-1", *options)
    for name, w in zip(("up", "sheet-2"), latents, strict=True):
        assert (
            np.abs(
                read_pixels(tmp_path / f"out/{name}.png") - render_pixels(model_8px, w - offset)
            ).max()
            <= 1
        )


def test_sweep_writes_frames_and_animation(model_8px, options, tmp_path):
    run_cli(main, "--seeds", 1, "--edit", "smile=-1:1:3", "--hold", "pose", "--animate", *options)
    orthogonalized = flamejax.hold_fixed(
        model_8px.directions["smile"], model_8px.directions["pose"]
    )
    for index, strength in enumerate((-1, 0, 1)):
        expected = render_pixels(
            model_8px, map_seed(model_8px, 1) + strength * orthogonalized.offset
        )
        assert np.abs(read_pixels(tmp_path / f"out/seed0001/00{index}.png") - expected).max() <= 1
    with Image.open(tmp_path / "out/seed0001.gif") as animation:
        assert animation.n_frames == 4


def test_hold_applies_to_reference_image(model_8px, options, tmp_path, monkeypatch):
    smile, pose = model_8px.directions["smile"], model_8px.directions["pose"]
    stub_reference_images(
        monkeypatch, learnt := flamejax.Direction.from_offset(smile.offset + pose.offset)
    )
    run_cli(main, "--seeds", 1, "--like", "hair=a.png", "--hold", "pose", *options)
    w = map_seed(model_8px, 1) + flamejax.hold_fixed(learnt, pose).offset
    assert (
        np.abs(read_pixels(tmp_path / "out/seed0001.png") - render_pixels(model_8px, w)).max() <= 1
    )


@pytest.mark.parametrize("preceding", [(), ("--like", "hair=a.png")])
def test_like_without_part_is_rejected(model_8px, options, tmp_path, monkeypatch, preceding):
    stub_reference_images(monkeypatch, model_8px.directions["smile"])
    photo, example = sorted(write_photos(tmp_path / "in", 2).iterdir())
    assert "PART=PHOTO" in assert_cli_error(main, photo, *preceding, "--like", example, *options)


@pytest.mark.parametrize(
    "args",
    [
        ("--truncation", 1),
        ("--label", 0),
        ("--jpeg",),
        ("--batch", 2),
        ("--fits", "fits"),
    ],
)
def test_option_without_effect_on_video_is_rejected(options, tmp_path, args):
    (tmp_path / "a.mp4").touch()
    assert f"{args[0]} has no effect" in assert_cli_error(main, tmp_path / "a.mp4", *args, *options)


def test_styles_are_seeded_and_interpolated(model_8px, options, tmp_path):
    def render_styles(*args):
        run_cli(main, "--seeds", 1, "--styles", "hat=2", *args, *options)
        return [read_pixels(path) for path in sorted((tmp_path / "out/seed0001").iterdir())]

    first, other, dense = (
        render_styles(),
        render_styles("--style-seed", 1),
        render_styles("--between", 2),
    )
    assert np.abs(first[0] - first[1]).max() > 5
    assert np.abs(first[0] - other[0]).max() > 5
    assert np.abs(np.subtract(dense[::3], first)).max() <= 1


@pytest.mark.slow
def test_directory_with_mixed_and_corrupt_files(options, tmp_path, capsys):
    directory = write_photos(tmp_path / "in", 3)
    (directory / "1.png").rename(directory / "Zoë at sea.PNG")
    Image.open(directory / "2.png").resize((40, 24)).save(directory / "0.jpg")
    (directory / "2.png").write_bytes((directory / "2.png").read_bytes()[:200])
    for name in ("._0.png", ".DS_Store", "notes.txt"):
        (directory / name).write_text("not a photo")
    assert "1 of 4 inputs were skipped" in assert_cli_error(
        main, directory, "--edit", "smile", *options
    )
    assert "2.png cannot be read" in capsys.readouterr().err
    written = {
        path.name: read_pixels(path).shape[:2] for path in (tmp_path / "out").glob("[0Z]*.png")
    }
    assert written == {"0.png": (24, 40), "0-2.png": (32, 32), "Zoë at sea.png": (32, 32)}


def test_inputs_and_external_files_are_not_overwritten(options, tmp_path):
    output_directory = write_photos(tmp_path / "out", 1)
    before = (output_directory / "0.png").read_bytes()
    (tmp_path / "link").symlink_to(output_directory)
    assert "is an input" in assert_cli_error(main, tmp_path / "link", *options)
    assert "did not write it" in assert_cli_error(main, write_photos(tmp_path / "in", 1), *options)
    assert [(path.name, path.read_bytes()) for path in output_directory.iterdir()] == [
        ("0.png", before)
    ]
    for _ in range(2):
        run_cli(main, "--seeds", 1, *options)
    assert "is an input" in assert_cli_error(main, output_directory / "codes.npz", *options)
    result = (output_directory / "seed0001.png").read_bytes()
    run_cli(main, output_directory / "seed0001.png", "--edit", "smile", *options)
    assert (output_directory / "seed0001.png").read_bytes() == result
    assert (output_directory / "seed0001-2.png").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--edit", "smiel=1"), "Did you mean 'smile'?"),
        (("--edit", "smile=lots"), "needs a number"),
        (("--edit", "smile=nan"), "needs a number"),
        (("--edit", "smile=1e30"), "usually from -3 to 3"),
        (("--edit", "smile=1e5"), "100 standard deviations"),
        (("--edit", "smile=0:1:9999"), "from 1 to 256"),
        (("--edit", "smile=0:1:3", "--styles", "hat"), "one sweep"),
        (("--edit", "nowhere.npz"), "nowhere.npz: No such file"),
        (("--animate",), "needs a sweep"),
        (("--styles", "hat", "--styles", "hat"), "one set of styles"),
        (("--edit", "smile", "--hold"), "--hold needs a value"),
        (("--edit", "me.png"), "no edit 'me.png'"),
        (("--hold", "pose"), "--hold has no effect"),
        (("--between", "2"), "--between has no effect"),
        (("--styles", "hat=1", "--between", "2"), "--between has no effect"),
        (("--style-seed", "2"), "--style-seed has no effect"),
        (("--any-model",), "--any-model has no effect"),
        (("--forget", "--fits", "fits"), "--fits has no effect with --forget"),
        (("--tune", "5"), "--tune has no effect"),
        (("--face", "all"), "--face has no effect"),
        (("--aligned",), "--aligned has no effect"),
        (("--lpips",), "--lpips has no effect with --refine 0"),
        (("--label", "3"), "takes no --label"),
        (("--batch", "0"), "--batch must be"),
        (("--face", "0"), "--face must be"),
        (("--seeds", "-1"), "--seeds must be"),
    ],
)
def test_invalid_option_exits_with_single_line_error(options, tmp_path, args, message):
    assert message in assert_cli_error(main, "--seeds", 1, *args, *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_peak_memory_is_independent_of_photo_count(options, tmp_path, monkeypatch):
    monkeypatch.setattr("flamejax.fitting.photos.choose_batch_size", lambda *_: 4)
    monkeypatch.setattr("flamejax.editing.render.choose_batch_size", lambda *_: 4)
    peaks = []
    for count in (1, 16, 64):
        directory = write_photos(tmp_path / str(count), count, size=256)
        tracemalloc.start()
        run_cli(main, directory, "--crop", *options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1] + 48 * 10_000  # A decoded photo alone is 200,000 bytes.


@pytest.mark.slow
def test_inversion_and_tuning_reduce_reconstruction_error(model_directory, tmp_path):
    directory, errors = write_photos(tmp_path / "in", 1, size=8), []
    for fit_options in (("--refine", 0), ("--refine", 40), ("--tune", 100)):
        run_cli(
            main,
            directory,
            "--model",
            model_directory,
            "--crop",
            "--out",
            tmp_path / "out",
            *fit_options,
        )
        errors.append(
            np.abs(read_pixels(tmp_path / "out/0.png") - read_pixels(directory / "0.png")).mean()
        )
    assert errors[0] > 1.1 * errors[1] > 1.2 * errors[2]


@pytest.mark.slow
def test_cli_edits_only_selected_faces_and_strips_exif(model_64px, astronaut, tmp_path, capsys):
    photo = Image.new("RGB", (480, 256))
    photo.paste(astronaut.crop((100, 0, 356, 256)))
    photo.paste(astronaut.crop((100, 0, 356, 256)).resize((200, 200)), (280, 20))
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (29.0, 33.0, 0.0)
    photo.save(tmp_path / "two.png", exif=exif)
    options = tmp_path / "two.png", "--model", "faces", "--refine", 0, "--out", tmp_path / "out"

    def find_changed_sides(*args):
        run_cli(main, *options, "--batch", 1, *args)
        changed = read_pixels(tmp_path / "out/two.png") != np.asarray(photo)
        return changed[:, :280].any(), changed[:, 280:].any()

    assert find_changed_sides("--edit", "smile=0") == (False, False)
    assert "has 2 faces" in capsys.readouterr().err
    assert find_changed_sides("--edit", "smile=-1", "--face", 2) == (False, True)
    assert find_changed_sides("--edit", "smile=-1") == (True, False)
    assert "has 2 faces" in capsys.readouterr().err  # This fit is from the cache.
    assert find_changed_sides("--edit", "smile=-1", "--face", "all") == (True, True)
    with Image.open(tmp_path / "out/two.png") as result:
        assert not result.getexif()
    names, _ = flamejax.load_codes(tmp_path / "out/codes.npz", model_64px.generator)
    assert names == ["two", "two face 2"]
    assert "no face number 3" in assert_cli_error(main, *options, "--face", 3)


@pytest.mark.slow
def test_cli_defaults_edit_mouth_and_preserve_identity(astronaut, tmp_path):
    astronaut.save(tmp_path / "photo.png")
    run_cli(main, tmp_path / "photo.png", "--edit", "smile=-1", "--out", tmp_path / "out")
    edited = flamejax.read_photo(tmp_path / "out/photo.png").pixels
    changed = (np.asarray(edited) != np.asarray(astronaut)).any(-1)
    assert changed[140:150, 215:235].all()
    assert not changed[250:].any()
    assert not changed[:, 350:].any()
    (box,) = flamejax.find_frames(astronaut, "faces")
    before, after = (embed_face(box.cut(image, 256)) for image in (astronaut, edited))
    assert np.linalg.norm(before - after) < 0.45


def test_batch_option_limits_batch_size(options, tmp_path, monkeypatch):
    sizes = []

    def record_batch_size(function, shared, size):
        sizes.append(size)
        return map_batches(function, shared, size)

    for module in ("editing.render", "fitting.latents"):
        monkeypatch.setattr(f"flamejax.{module}.map_batches", record_batch_size)
    run_cli(
        main,
        write_photos(tmp_path / "in", 5),
        "--forget",
        "--batch",
        2,
        "--edit",
        "smile",
        *options,
    )
    assert set(sizes) == {2}
