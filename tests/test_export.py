"""`python -m ports.export`: conversion to PyTorch checkpoints."""

import dataclasses

import chex
import jax
import numpy as np
import pytest

import flamejax
from flamejax.files.external.pickles import read_pickle
from ports import export_model, port
from ports.checkpoints import convert_discriminator
from ports.export import main
from tests import seeded
from tests.helpers import assert_cli_error, run_cli
from tests.seeded import CONTAINER_DIRECTORY


def test_export_matches_pytorch_tensors(tmp_path):
    expected = read_pickle(CONTAINER_DIRECTORY / "rosinality-zip.pt")
    expected |= seeded.make_checkpoint("rosinality-discriminator")
    model = port(CONTAINER_DIRECTORY / "rosinality-zip.pt")
    export_model(model.replace(discriminator=convert_discriminator(expected)), tmp_path / "x.pt")
    actual = read_pickle(tmp_path / "x.pt")
    for network in ("g_ema", "d"):
        chex.assert_trees_all_equal(actual[network], expected[network], strict=True)


@pytest.mark.parametrize("file", ["ada.pkl", "ngc.pkl", "tensorflow.pkl"])
def test_export_and_port_round_trip(file, tmp_path):
    model = port(CONTAINER_DIRECTORY / file)
    export_model(model, tmp_path / "x.pt")
    config = dataclasses.replace(model.generator.config, clamp=None)
    expected = model.generator.replace(config=config)
    chex.assert_trees_all_equal(port(tmp_path / "x.pt").generator, expected)


@pytest.mark.parametrize(
    ("file", "message"),
    [("ada-clamp.pkl", "activation clamp"), ("ada-conditional.pkl", "class-conditional")],
)
def test_export_rejects_unsupported_architecture(file, message, tmp_path):
    with pytest.raises(flamejax.InputError, match=f"cannot represent .*{message}"):
        export_model(port(CONTAINER_DIRECTORY / file), tmp_path / "x.pt")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("names", [("a/mine", "b/mine"), ("mine", "b/Mine"), ("smile",)])
def test_cli_rejects_duplicate_direction_names(model_8px, model_directory, tmp_path, names):
    paths = [tmp_path / f"{name}.npz" for name in names]
    for path in paths:
        flamejax.save_direction(path, model_8px.directions["pose"], model_8px.generator)
    args = model_directory, "--out", tmp_path / "x.pt", "--directions", *paths
    assert f"{paths[-1]} would overwrite" in assert_cli_error(main, *args)
    assert not list(tmp_path.glob("x*"))


@pytest.mark.parametrize("out", [".", "/", "missing/.."])
def test_cli_rejects_directory_as_output(model_directory, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    assert "is a directory" in assert_cli_error(main, model_directory, "--out", out)


def test_any_model_exports_direction_of_other_generator(model_8px, model_directory, tmp_path):
    generator, pose = model_8px.generator, model_8px.directions["pose"]
    other = generator.replace(params=jax.tree.map(lambda x: 2 * x, generator.params))
    flamejax.save_direction(tmp_path / "mine.npz", pose, other)
    args = model_directory, "--out", tmp_path / "x.pt", "--directions", tmp_path / "mine.npz"
    assert "--any-model" in assert_cli_error(main, *args)
    run_cli(main, *args, "--any-model")
    np.testing.assert_array_equal(np.load(tmp_path / "x-directions/mine.npy"), pose.offset)


def test_cli_exports_directions_and_styles(model_8px, model_directory, tmp_path, capsys):
    flamejax.save_direction(
        tmp_path / "mine.npz", model_8px.directions["pose"], model_8px.generator
    )
    run_cli(
        main, model_directory, "--out", tmp_path / "x.pt", "--directions", tmp_path / "mine.npz"
    )
    assert "Skipping the encoder" in capsys.readouterr().err
    directory = tmp_path / "x-directions"
    np.testing.assert_array_equal(
        np.load(directory / "mine.npy"), model_8px.directions["pose"].offset
    )
    assert np.load(directory / "styles" / "hat.npy").shape == (5, 4, 12)
    assert "already exists" in assert_cli_error(main, model_directory, "--out", tmp_path / "x.pt")
