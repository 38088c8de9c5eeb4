"""Files written by earlier releases still load. Never regenerate `stored/`: add to it."""

import shutil
from pathlib import Path

import numpy as np

import advaejax.train
import flamejax
from flamejax.cli.train import main
from flamejax.data import Dataset
from flamejax.metrics import classify, load_judge
from flamejax.training import Run, load_discriminator, train_generator
from tests.helpers import assert_close, compute_relative_error, run_cli, sample_normal, write_photos

V1, V2 = (Path(__file__).parent / "stored" / name for name in ("v1", "v2"))


def test_v1_model_latents_and_classifier_load():
    model, expected = flamejax.load(V1 / "model"), np.load(V1 / "expected.npz")
    names, w = flamejax.load_codes(V1 / "codes.npz", model.generator)
    assert (names, model.domain) == (["seed0001"], "other")
    w = w + model.directions["smile"].offset[None] + model.styles["hat"].center.offset[None]
    images = flamejax.synthesize(model.generator, w)
    assert_close(images, expected["images"], 1e-4)
    assert_close(flamejax.encode(model.encoder, images), expected["codes"], 1e-4)
    assert_close(classify(load_judge(V1 / "judge"), images), expected["logits"], 1e-4)


def test_v1_generator_run_resumes(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    data = write_photos(tmp_path / "data", 2)
    run_cli(
        main,
        "generator",
        "--start",
        V1 / "model",
        "--data",
        data,
        "--out",
        run,
        "--steps",
        2,
        "--batch",
        4,
    )
    const = flamejax.load(run / "model").generator.params["synthesis"]["const"]
    np.testing.assert_array_equal(const, np.load(V1 / "expected.npz")["trained_const"])


def test_v1_run_discriminator_loads():
    logits = flamejax.discriminate(load_discriminator(V1 / "run"), sample_normal(4, 8, 8, 3))
    assert_close(
        logits, [1.008252, 0.312047, 0.281018, 0.506884], 1e-4
    )  # As version 0.2 computed them.


def test_v2_model_loads_and_run_resumes(tmp_path):
    start, expected = flamejax.load(V2 / "model"), np.load(V2 / "trained.npz")
    run = Run(out=shutil.copytree(V2 / "run", tmp_path / "run"), steps=2, batch=4)
    resumed = train_generator(Dataset(expected["photos"]), run, start=start)
    for model in (resumed, flamejax.load(V2 / "run/checkpoint-000000002")):
        images = flamejax.synthesize(model.generator, model.directions["smile"].offset[None])
        assert_close(images, expected["images"], 1e-4)
        assert_close(flamejax.discriminate(model.discriminator, images), expected["logits"], 1e-4)


def test_v2_direction_loads_with_region():
    model = flamejax.load(V2 / "model")
    smile = flamejax.load_direction(V2 / "region.npz", model.generator)
    assert compute_relative_error(smile.offset, model.directions["smile"].offset) == 0
    assert np.flatnonzero(smile.region).tolist() == [8, 9]  # The mouth and the lips.


def test_v2_fit_and_parser_load():
    stored, photo = Path(__file__).parent / "stored", np.uint8(np.indices((16, 16, 3)).sum(0) * 7)
    expected = np.load(stored / "v2/fitted.npz")
    generator = flamejax.load(stored / "v1/model").generator
    fit = flamejax.load_fit(stored / "v2/fit.npz", photo, generator)
    assert fit.frames == (flamejax.CropBox(8 + 8j, 16),)
    assert_close(flamejax.synthesize(fit.tuned[0], fit.codes), expected["image"], 1e-4)
    probabilities = flamejax.parse(
        flamejax.load_parser(stored / "v2/parser"), flamejax.to_array(photo)
    )
    assert_close(probabilities.mean(0), expected["parts"], 1e-4)


def test_v1_vae_loads_and_run_resumes(tmp_path):
    run = shutil.copytree(V1 / "vae-run", tmp_path / "run")
    data = write_photos(tmp_path / "d", 2)
    (data / "labels.csv").write_text("file,smiling\n0.png,0\n1.png,1")
    shape = "--variant", "drawing", "--widths", 4, 2, "--steps", 2, "--batch", 2
    run_cli(advaejax.train.main, "small", "--data", data, "--out", run, *shape)
    images = np.tanh(sample_normal(2, 16, 16, 3))
    for vae in map(advaejax.load, (V1 / "vae", run / "model")):
        reconstructed = advaejax.decode(vae, advaejax.encode(vae, images), np.sign(images[..., :1]))
        assert_close(reconstructed, np.load(V1 / "vae.npy"), 1e-4)
