"""Edit quality of the default 128 px model."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import flamejax
from flamejax.cli.edit import main
from flamejax.editing import render_edits
from tests.helpers import compute_class_mask, read_pixels, run_cli


@pytest.fixture(scope="module")
def fit(default_model, face):
    return flamejax.fit_photo(default_model, face, aligned=True)


def test_default_model_has_all_edits_of_64px_model(default_model, model_64px):
    assert default_model.directions.keys() == {*model_64px.directions, "sunglasses"}
    assert default_model.styles.keys() == model_64px.styles.keys()
    assert all(edit.region is not None for edit in default_model.directions.values())
    assert default_model.discriminator.config.size == default_model.generator.config.size == 128
    files = (Path(flamejax.__file__).parent / "bundled/faces-128").rglob("*")
    assert sum(path.stat().st_size for path in files) < 32e6


def test_direction_file_selects_64px_model(model_64px, tmp_path):
    flamejax.save_direction(
        file := tmp_path / "a.npz", model_64px.directions["smile"], model_64px.generator
    )
    run_cli(main, "--seeds", 1, "--edit", file, "--out", tmp_path)
    assert read_pixels(tmp_path / "seed0001.png").shape == (64, 64, 3)


@pytest.mark.slow
def test_glasses_preserve_cheeks_and_only_sunglasses_occlude_eyes(default_model, face, fit):
    eyes = compute_class_mask(face, "eyes")
    clear, dark = (flamejax.edit_photo(default_model, fit, x) for x in ("eyeglasses", "sunglasses"))
    assert compute_class_mask(clear, "glasses").sum() > 1000
    assert np.array_equal(np.asarray(clear)[165:], np.asarray(face)[165:])
    original, clear_pixels, dark_pixels = (np.mean(x, -1)[eyes] for x in (face, clear, dark))
    assert np.corrcoef(original, clear_pixels)[0, 1] > 0.9
    assert dark_pixels.mean() < 0.4 * original.mean()


@pytest.mark.slow
def test_glasses_strength_is_increased_per_face(default_model, fit):
    def render_glasses(edit_input, strength):
        (renderings,) = render_edits(default_model, [edit_input], [{"eyeglasses": strength}])
        return renderings.crop(0).resize((256, 256))

    offset = np.asarray(default_model.directions["eyeglasses"].offset)
    shifted_fit = dataclasses.replace(fit, codes=fit.codes - 0.7 * offset[None])
    assert compute_class_mask(render_glasses(shifted_fit, 1), "glasses").sum() > 2000
    assert compute_class_mask(render_glasses(shifted_fit.codes[0], 1), "glasses").sum() < 200
    for edit_input, strength in ((fit, 1), (fit, 0.5)):
        unadjusted = render_glasses(edit_input.codes[0], strength)
        assert np.abs(np.asarray(render_glasses(edit_input, strength), int) - unadjusted).max() <= 1


@pytest.mark.slow
def test_removing_absent_glasses_changes_nothing(default_model, face, fit):
    for strength in (-0.5, -1, -2):
        edited = flamejax.edit_photo(default_model, fit, {"eyeglasses": strength})
        np.testing.assert_array_equal(edited, face)


@pytest.mark.slow
def test_glasses_are_removed_even_if_fit_lacks_them(default_model, face, fit):
    wearing = flamejax.edit_photo(default_model, fit, "eyeglasses")
    wearing_fit = dataclasses.replace(fit, photo=flamejax.read_photo(wearing))
    removed = flamejax.edit_photo(default_model, wearing_fit, {"eyeglasses": -1})
    frames = np.mean(np.asarray(face, int) - wearing, -1) > 60
    assert frames.sum() > 300
    assert not compute_class_mask(removed, "glasses").any()
    assert np.mean(np.asarray(face, int) - removed, -1)[frames].mean() < 15
    assert np.array_equal(np.asarray(removed)[175:], np.asarray(face)[175:])


@pytest.mark.slow
def test_age_preserves_hair_and_skin_tone(default_model, face, fit):
    change = np.asarray(flamejax.edit_photo(default_model, fit, "age"), int) - face
    hair = ndimage.binary_erosion(compute_class_mask(face, "hair"), iterations=10)
    cheeks = change[compute_class_mask(face, "cheeks")]
    assert np.abs(change[hair]).mean() < 1
    assert np.abs(cheeks.mean(0)).max() < 16
    assert cheeks.mean(1).std() > 3


@pytest.mark.slow
def test_glasses_persist_through_head_rotation(default_model):
    w = flamejax.map_latents(default_model.generator, np.random.RandomState(6).randn(512), 0.7)
    w_sweep = flamejax.apply_direction(w, default_model.directions["pose"], np.linspace(-1, 2, 7))
    frames = [flamejax.to_image(flamejax.synthesize(default_model.generator, x)) for x in w_sweep]
    for frame in flamejax.edit_frames(default_model, frames, "eyeglasses", aligned=True, refine=0):
        assert compute_class_mask(frame.resize((256, 256)), "glasses").sum() > 2000


@pytest.mark.slow
def test_negative_smile_removes_teeth(default_model, face, fit):
    closed, teeth = (
        flamejax.edit_photo(default_model, fit, {"smile": -1.25}),
        compute_class_mask(face, "mouth"),
    )
    rendered = flamejax.edit_photo(default_model, fit, {"smile": -1.25}, crop=True).resize(
        face.size
    )
    assert compute_class_mask(closed, "mouth").sum() < 0.2 * teeth.sum()
    assert np.abs(np.asarray(closed, int) - rendered)[teeth].mean() < 4


@pytest.mark.slow
def test_hair_recoloring_preserves_photo_texture(default_model, face, fit):
    recolored, fringe = flamejax.edit_photo(default_model, fit, "red_hair"), np.s_[30:70, 90:170]
    before, after = (
        ndimage.gaussian_laplace(np.mean(x, -1), 1.5)[fringe].ravel() for x in (face, recolored)
    )
    assert np.corrcoef(before, after)[0, 1] > 0.9
    red, _, blue = (np.asarray(recolored, int) - face)[fringe].mean((0, 1))
    assert red - blue > 20
