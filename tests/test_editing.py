"""`fit_photo`, `edit_photo`, and the fit cache."""

import io

import jax
import numpy as np
import pytest
from PIL import Image

import flamejax
from flamejax.cli.edit import main
from flamejax.editing import FitOptions, fit_photos
from flamejax.fitting import faces
from tests.helpers import read_pixels, run_cli, write_photos


@pytest.fixture
def photo(tmp_path):
    return write_photos(tmp_path / "in", 1) / "0.png"


@pytest.fixture
def count_fitted_images(monkeypatch):
    """Return a function that counts the images passed to `fit_latents`."""
    counts, fit_latents = [], faces.fit_latents

    def record_count(model, images, *args):
        counts.append(len(images))
        return fit_latents(model, images, *args)

    monkeypatch.setattr(faces, "fit_latents", record_count)
    return lambda: sum(counts)


def test_edit_photo_matches_cli_for_every_input_type(model_8px, model_directory, photo, tmp_path):
    run_cli(main, photo, "--model", model_directory, "--edit", "smile", "--out", tmp_path / "out")
    expected, image = read_pixels(tmp_path / "out/0.png"), Image.open(photo)
    assert np.abs(expected - read_pixels(photo)).max() > 10
    fit = flamejax.fit_photo(model_8px, photo)
    for source in (photo, str(photo), io.BytesIO(photo.read_bytes()), image, np.array(image), fit):
        assert np.array_equal(flamejax.edit_photo(model_8px, source, {"smile": 1}), expected)
    assert np.array_equal(
        flamejax.edit_photo(model_8px, fit, model_8px.directions["smile"]), expected
    )
    assert np.array_equal(flamejax.edit_photo(model_8px, fit, {}), image)


def test_edit_photo_accepts_every_form_of_edits(model_8px, photo):
    expected = flamejax.edit_photo(model_8px, photo, {"smile": 1})
    assert flamejax.edit_photo(model_8px, photo, [("smile", 1)]) == expected
    fit, smile = flamejax.fit_photo(model_8px, photo), model_8px.directions["smile"]
    for edits in ("smile", ["Smile"], ("smile", 1), (smile, 1), [("smile", 0.5), {"smile": 0.5}]):
        assert flamejax.edit_photo(model_8px, fit, edits) == expected
    assert flamejax.edit_photo(model_8px, fit, [("smile", -1)]) != expected


@pytest.mark.slow
def test_discriminator_keeps_fit_near_w_and_changes_cache_key(
    model_8px, model_with_discriminator, photo
):
    start = flamejax.fit_photo(model_8px, photo, refine=0).codes
    fits = (
        flamejax.fit_photo(x, photo, cache=photo.parent / "fits")
        for x in (model_8px, model_with_discriminator)
    )
    unconstrained, constrained = (fit.codes - start for fit in fits)
    assert (
        0
        < constrained.var(1).mean() / np.mean(constrained**2)
        < 0.5 * unconstrained.var(1).mean() / np.mean(unconstrained**2)
    )


def test_edit_photo_rejects_invalid_input(model_8px, model_64px, photo):
    fit = flamejax.fit_photo(model_8px, photo, refine=0)
    for message, model, source, edits in (
        ("Did you mean 'smile'", model_8px, fit, {"smiel": 1}),
        ("standard deviations", model_8px, fit, {"smile": float("nan")}),
        ("select one", model_8px, fit, model_8px.styles["hat"].styles),
        ("another model", model_64px, fit, {"smile": 1}),
        ("to_image converts", model_8px, np.zeros((8, 8, 3)), {"smile": 1}),
    ):
        with pytest.raises(flamejax.InputError, match=message):
            flamejax.edit_photo(model, source, edits)


def test_fit_cache_is_keyed_by_photo_model_and_options(
    model_8px, photo, count_fitted_images, tmp_path
):
    def is_cache_miss(model=model_8px, source=photo, **options):
        before = count_fitted_images()
        flamejax.fit_photo(model, source, cache=tmp_path / "fits", **options)
        return count_fitted_images() > before

    modified = np.array(Image.open(photo))
    modified[0, 0, 0] ^= 1
    other = model_8px.replace(encoder=jax.tree.map(lambda x: 1.01 * x, model_8px.encoder))
    changes = ({}, {"source": modified}, {"model": other}, {"refine": 3}, {"aligned": True})
    assert all(is_cache_miss(**change) for change in changes)
    assert not any(is_cache_miss(**change) for change in (*changes, {"source": Image.open(photo)}))
    for path in (tmp_path / "fits").iterdir():
        path.write_bytes(path.read_bytes()[:300])
    assert is_cache_miss()
    assert not is_cache_miss()


def test_cli_reuses_cached_fits(model_8px, model_directory, count_fitted_images, tmp_path):
    directory = write_photos(tmp_path / "in", 2, seed=9)
    args = "--model", model_directory, "--out", tmp_path / "out", "--refine", 0
    for inputs, total in (
        ([directory / "0.png"], 1),
        ([directory], 2),
        ([directory, "--forget"], 4),
    ):
        run_cli(main, *inputs, *args)
        assert count_fitted_images() == total


def test_tuned_fit_round_trips(model_8px, photo, tmp_path):
    fit = flamejax.fit_photo(model_8px, photo, tune=20)
    flamejax.save_fit(tmp_path / "fit.npz", fit, model_8px.generator)
    loaded = flamejax.load_fit(tmp_path / "fit.npz", photo, model_8px.generator)
    assert loaded.frames == fit.frames
    plain = flamejax.fit_photo(model_8px, photo)
    first, second, third = (
        flamejax.edit_photo(model_8px, x, {}, crop=True) for x in (fit, loaded, plain)
    )
    assert first == second != third
    with pytest.raises(flamejax.InputError, match="another photo"):
        flamejax.load_fit(tmp_path / "fit.npz", Image.new("RGB", (32, 32)), model_8px.generator)


def test_fit_photos_yields_error_and_continues(model_8px, photo):
    first, second = fit_photos(model_8px, [io.BytesIO(b"text"), photo], FitOptions(refine=0))
    assert isinstance(first, flamejax.InputError)
    assert second.codes.shape == (1, 4, 12)


@pytest.fixture(scope="module")
def model_and_image(model_4px):
    """A model without an encoder, and an image that it generated."""
    model = flamejax.Model(model_4px.generator, domain="other")
    w = flamejax.map_latents(model.generator, np.random.RandomState(3).randn(6), 0.7)
    return model, flamejax.to_image(flamejax.synthesize(model.generator, w))


def test_model_without_encoder_inverts_generated_image(model_and_image):
    model, image = model_and_image

    def compute_error(**options):
        reconstructed = flamejax.edit_photo(model, image, {}, crop=True, **options)
        return np.abs(np.asarray(reconstructed, int) - np.asarray(image)).mean()

    assert compute_error() < compute_error(refine=0) / 10


@pytest.mark.slow
def test_model_without_encoder_learns_direction(model_and_image):
    model, image = model_and_image
    darker = flamejax.learn_direction(model, [np.asarray(image) // 2], [image])
    assert np.mean(flamejax.edit_photo(model, image, darker)) < np.mean(image) - 10
