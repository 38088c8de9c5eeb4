"""`python -m flamejax.learn`."""

import shutil

import jax
import numpy as np
import pytest

import flamejax
from flamejax.alignment.crop_box import estimate_yaw
from flamejax.alignment.detection import find_aligned_landmarks
from flamejax.cli.learn import main
from flamejax.learning.calibration import calibrate_strength, render_thumbnails
from flamejax.learning.encoded import EncodedPairs
from flamejax.learning.layers import get_default_layers, measure_layers
from flamejax.networks.generator import GeneratorConfig, init_generator
from tests.helpers import (
    assert_cli_error,
    assert_close,
    compute_relative_error,
    read_pixels,
    run_cli,
    sample_normal,
    write_photos,
)
from tests.test_pairs import write_mask_dataset

MODEL_64PX_OPTIONS = "--model", "faces", "--localize", 0  # Several times faster than the default.


@pytest.fixture
def options(model_directory, tmp_path):
    return "--model", model_directory, "--out", tmp_path / "edit.npz"


@pytest.fixture
def skip_inversion(monkeypatch):
    """Skip the inversion of pairs, which compiles for each batch size. Other tests cover it."""
    monkeypatch.setattr(
        "flamejax.learning.directions.refine_pairs",
        lambda _, pairs_directory, steps: pairs_directory,
    )


@pytest.fixture
def pairs_directory(tmp_path):
    write_photos(tmp_path / "pairs/With", 3, size=256, seed=1)
    write_photos(tmp_path / "pairs/without", 3, size=256)
    return tmp_path / "pairs"


def test_cli_pairs_match_learn_direction(model_8px, pairs_directory, options, tmp_path, capsys):
    run_cli(main, "age", "--pairs", pairs_directory, "--layers", "0", "2-3", "--gain", 2, *options)
    photos = [
        [read_pixels(pairs_directory / half / f"{n}.png") for n in range(3)]
        for half in ("With", "without")
    ]
    actual = flamejax.load_direction(tmp_path / "edit.npz", model_8px.generator)
    assert (actual.layers, actual.region) == ([0, 2, 3], None)
    assert "3 of 3 pairs, which agree with a mean cosine of" in capsys.readouterr().out
    assert read_pixels(tmp_path / "edit.png").shape[1] == 5 * 132 + 4
    learned = flamejax.learn_direction(model_8px, *np.uint8(photos), layers=[0, 2, 3])
    assert_close(2 * learned.offset, actual.offset, 1e-5)
    with pytest.raises(flamejax.InputError, match="The counts must be equal"):
        flamejax.learn_direction(model_8px, np.uint8(photos[0]), np.uint8(photos[1][:2]))


def test_invalid_pairs_exit_with_single_line_error(pairs_directory, options, tmp_path):
    (pairs_directory / "without/1.png").unlink()
    assert "With/1.png has no counterpart" in assert_cli_error(
        main, "age", "--pairs", pairs_directory, *options
    )
    shutil.copytree(pairs_directory / "With", pairs_directory / "without", dirs_exist_ok=True)
    assert "nothing to learn" in assert_cli_error(main, "age", "--pairs", pairs_directory, *options)
    assert "with/ and without/" in assert_cli_error(main, "age", "--pairs", tmp_path, *options)
    assert "in 0-3" in assert_cli_error(
        main, "age", "--pairs", pairs_directory, "--layers", "2-4", *options
    )
    assert "needs --pairs of your own" in assert_cli_error(main, "smile", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["pairs"]


@pytest.mark.parametrize(
    "arguments",
    ["--neutral x", "--aligned", "--candidates 3 --styles 2", "--seed 1 --pairs x", "--localize 3"],
)
def test_option_without_effect_is_rejected(options, arguments):
    error = assert_cli_error(main, "night", *arguments.split(), *options)
    assert f"{arguments.split()[0]} has no effect" in error


@pytest.mark.usefixtures("skip_inversion")
def test_cli_learns_one_style_per_source(model_8px, options, tmp_path):
    run_cli(
        main,
        "hat",
        "--masks",
        write_mask_dataset(tmp_path / "data"),
        "--styles",
        3,
        "--keep",
        2,
        *options,
    )
    styles = flamejax.load_direction(tmp_path / "edit.npz", model_8px.generator)
    assert styles.vector.shape == (3, 4, 12)
    assert compute_relative_error(styles.offset[0], styles.offset[1]) > 1e-3


@pytest.mark.parametrize(("strength", "pattern_gain"), [(0.4, 0), (2, 0), (1, 2), (2, 2)])
def test_calibration_ignores_unrenderable_change(model_64px, strength, pattern_gain):
    generator, edit = (
        model_64px.generator,
        0.3 * model_64px.directions["smile"].replace(region=None),
    )
    w = np.asarray(flamejax.map_latents(generator, np.zeros((1, generator.config.z_dim))))
    positive, negative = (
        render_thumbnails(generator, w + x * edit.offset[None])[0] for x in (strength, 0)
    )
    checkerboard = np.indices(positive.shape).sum(0) % 2 * 2 - 1  # No latent renders it.
    images = [positive + pattern_gain * np.std(positive - negative) * checkerboard, negative]
    pair = EncodedPairs(np.stack([w, w]), np.array([[flamejax.to_image(x)] for x in images]))
    assert calibrate_strength(
        generator, edit, pair, flamejax.load_parser()
    ).scale / edit.scale == pytest.approx(strength, abs=0.15)


@pytest.mark.usefixtures("skip_inversion")
@pytest.mark.parametrize("is_transferred", [False, True], ids=["generated", "transferred"])
def test_cli_learns_from_generated_images(
    model_8px, model_directory, options, tmp_path, capsys, is_transferred
):
    source = ("smile", "--carry-from", model_directory) if is_transferred else ("night",)
    run_cli(main, *source, "--candidates", 3, "--layers", "measure", *options)
    layers = flamejax.load_direction(tmp_path / "edit.npz", model_8px.generator).layers
    output = capsys.readouterr().out
    assert f"Layers {layers[0]}-{layers[-1]} make the change" in output
    assert "3 of 3 pairs" in output


def test_default_layers_depend_on_model(model_8px):
    ffhq = jax.eval_shape(lambda: init_generator(jax.random.key(0), GeneratorConfig()))
    assert list(get_default_layers(flamejax.Model(ffhq, domain="faces"), "smile")) == [5, 6]
    assert get_default_layers(flamejax.Model(ffhq, domain="other"), "smile") is None
    measured = flamejax.estimate_direction(
        sample_normal(2, 4, 12), sample_normal(2, 4, 12, seed=1), [1, 2]
    )
    small = model_8px.replace(domain="faces", directions={"smile": measured})
    assert (get_default_layers(small, "smile"), get_default_layers(small, "beard")) == (
        [1, 2],
        None,
    )


@pytest.mark.usefixtures("skip_inversion")
@pytest.mark.slow
def test_pose_learned_from_generated_faces_increases_yaw(model_64px, tmp_path):
    run_cli(
        main,
        "pose",
        *MODEL_64PX_OPTIONS,
        "--candidates",
        16,
        "--keep",
        4,
        "--out",
        tmp_path / "pose.npz",
    )
    pose = flamejax.load_direction(tmp_path / "pose.npz", model_64px.generator)
    w = flamejax.map_latents(model_64px.generator, sample_normal(8, 512), 0.5)
    images = flamejax.synthesize(
        model_64px.generator, np.concatenate([w, flamejax.apply_direction(w, pose)])
    )
    before, after = np.reshape(
        [estimate_yaw(find_aligned_landmarks(flamejax.to_image(x))) for x in images], (2, 8)
    )
    assert (after > before + 0.02).all()


@pytest.mark.usefixtures("skip_inversion")
@pytest.mark.slow
def test_smile_is_learned_from_generated_faces(model_64px, tmp_path, monkeypatch):
    monkeypatch.setattr("flamejax.learning.pairs.sources._CUT_PASTE_POOL_SIZE", 64)
    run_cli(main, "smile", *MODEL_64PX_OPTIONS, "--keep", 4, "--out", tmp_path / "smile.npz")
    smile = flamejax.load_direction(tmp_path / "smile.npz", model_64px.generator)
    assert np.vdot(smile.vector, model_64px.directions["smile"].vector) > 0.3
    assert {"lips"} <= set(flamejax.parts_of(smile.region)) <= {"jaw", "mouth", "lips", "cheeks"}


@pytest.mark.usefixtures("skip_inversion")
@pytest.mark.slow
def test_transferred_direction_matches_source(model_64px, tmp_path):
    source = "--carry-from", "faces", "--candidates", 4
    run_cli(main, "smile", *MODEL_64PX_OPTIONS, *source, "--out", tmp_path / "smile.npz")
    transferred = flamejax.load_direction(tmp_path / "smile.npz", model_64px.generator)
    assert np.vdot(transferred.vector, model_64px.directions["smile"].vector) > 0.7


@pytest.mark.slow
def test_measure_layers_drops_layers_without_pixel_change(model_64px):
    w = np.asarray(flamejax.map_latents(model_64px.generator, sample_normal(16, 512), 0.7))
    color_offset = (np.arange(10) >= 7)[:, None] * (w[0] - w[1])
    spurious_offset = (np.arange(10) < 3)[:, None] * (w[2] - w[3]) + 0.01 * sample_normal(10, 512)
    halves = [flamejax.synthesize(model_64px.generator, x) for x in (w + color_offset, w)]
    thumbnails = np.array([[flamejax.to_image(image) for image in half] for half in halves])
    encoded = EncodedPairs(np.stack([w + color_offset + spurious_offset, w]), thumbnails)
    assert {7, 8, 9} <= set(measure_layers(model_64px.generator, encoded)) <= set(range(3, 10))
