"""Model directories, direction files and latent code files."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import flamejax
from flamejax import InputError, load_codes, load_direction, save_direction
from flamejax.files.checkpoints import read_config
from flamejax.files.npz import read_space_hash
from flamejax.latent.directions import with_region
from flamejax.model import hash_mapping_network
from tests.helpers import save_latents


def test_model_round_trips_without_absolute_paths(model_8px, model_directory):
    loaded = flamejax.load(model_directory)
    assert jax.tree.structure(loaded) == jax.tree.structure(model_8px)
    chex.assert_trees_all_equal(loaded, model_8px)
    files = filter(Path.is_file, model_directory.rglob("*"))
    assert not [file for file in files if bytes(model_directory.parent) in file.read_bytes()]


def test_float16_storage_preserves_latent_space_hash(model_8px, tmp_path):
    flamejax.save(tmp_path / "half", model_8px, "float16")
    loaded = flamejax.load(tmp_path / "half")
    chex.assert_trees_all_close(loaded, model_8px, rtol=1e-3, atol=1e-4)
    assert hash_mapping_network(loaded.generator) == hash_mapping_network(model_8px.generator)


def test_failed_save_writes_nothing(model_8px, tmp_path):
    with pytest.raises(InputError, match="is not a valid file name"):
        flamejax.save(
            tmp_path / "model", model_8px.replace(directions={"../x": model_8px.directions["pose"]})
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(version=99), "newer flamejax"),
        (lambda config: config.pop("version"), "not a flamejax model"),
        (lambda config: config.update(kind="training"), "not a flamejax model"),
        (lambda config: config["generator"].update(z_dim=7), "dense0.kernel"),
    ],
)
def test_invalid_model_config_raises(model_directory, tmp_path, change, message):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    config = json.loads((directory / "config.json").read_text())
    change(config)
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=message):
        flamejax.load(directory)


@pytest.mark.parametrize("config", [{"kind": "toy"}, {"kind": "toy", "version": "1"}, []])
def test_read_config_requires_integer_version(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="not a flamejax toy directory"):
        read_config(tmp_path, "toy", 1)


def test_incomplete_model_directory_raises(model_directory, tmp_path):
    shutil.copytree(model_directory, tmp_path / "model", ignore=shutil.ignore_patterns("d"))
    with pytest.raises(InputError, match="incomplete"):
        flamejax.load(tmp_path / "model")


def test_load_direction_checks_latent_space_hash(model_8px, tmp_path):
    path, smile = tmp_path / "smile.npz", model_8px.directions["smile"]
    save_direction(path, smile, model_8px.generator)
    with np.load(path, allow_pickle=False) as stored:
        assert (stored["version"], stored["layers"].tolist()) == (2, [0, 1, 2, 3])
    assert read_space_hash(path) == hash_mapping_network(model_8px.generator)
    child = jax.tree.map(lambda x: 1.01 * x, model_8px.generator)
    with pytest.raises(InputError, match=r"another generator.*any_model=True"):
        load_direction(path, child)
    chex.assert_trees_all_equal(load_direction(path, child, any_model=True), smile)
    with pytest.raises(InputError, match="is a direction file"):
        load_codes(path, model_8px.generator)


def test_direction_region_round_trips(model_8px, tmp_path):
    hats = with_region(model_8px.styles["hat"].styles, np.array([0.0, 1, 1]))
    save_direction(tmp_path / "hats.npz", hats, model_8px.generator)
    chex.assert_trees_all_equal(load_direction(tmp_path / "hats.npz", model_8px.generator), hats)
    assert load_direction(tmp_path / "hats.npz", model_8px.generator, "4").region.tolist() == [
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_saving_non_finite_values_raises(model_8px, tmp_path, value):
    path, smile = tmp_path / "x.npz", model_8px.directions["smile"]
    with pytest.raises(InputError, match="'scale' contains NaN or infinity"):
        save_direction(path, smile.replace(scale=np.float32(value)), model_8px.generator)
    with pytest.raises(InputError, match="'codes' contains NaN or infinity"):
        save_latents(path, np.full((1, 4, 12), value), ["a"], model_8px.generator)
    assert not list(tmp_path.iterdir())


def test_save_direction_does_not_overwrite_external_files(model_8px, tmp_path):
    for name in ("smile", "pose"):
        save_direction(tmp_path / "ours.npz", model_8px.directions[name], model_8px.generator)
    np.savez(tmp_path / "theirs.npz", x=1)
    with pytest.raises(InputError, match="did not write it"):
        save_direction(tmp_path / "theirs.npz", model_8px.directions["pose"], model_8px.generator)
