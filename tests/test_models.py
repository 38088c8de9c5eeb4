"""Model directories: storage dtypes, invalid files, and lookup by latent space."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import advaejax
import flamejax
from flamejax.files.checkpoints import cast_weights
from flamejax.files.models import find_models_by_space
from flamejax.model import hash_mapping_network
from flamejax.networks.discriminator import DiscriminatorConfig, discriminate, init_discriminator
from tests.helpers import init_random_weights, sample_normal

OFFICIAL_CONFIG = DiscriminatorConfig((8, 4), official=True, clamp=256)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_every_storage_dtype_round_trips(model_8px, tmp_path, dtype):
    model = model_8px.replace(
        discriminator=init_random_weights(init_discriminator, OFFICIAL_CONFIG)
    )
    flamejax.save(tmp_path, model, dtype)
    loaded = flamejax.load(tmp_path)
    assert hash_mapping_network(loaded.generator) == hash_mapping_network(model_8px.generator)
    chex.assert_trees_all_close(loaded, model, rtol=2**-8, atol=1e-6)


def test_v1_bfloat16_model_loads_with_directions(model_8px, model_directory, tmp_path):
    flamejax.save(tmp_path, flamejax.Model(cast_weights(model_8px.generator, "bfloat16")))
    config = json.loads((tmp_path / "config.json").read_text())
    del config["space"], config["discriminator"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"version": 1}))
    shutil.copytree(model_directory / "directions", tmp_path / "directions")
    chex.assert_trees_all_equal(flamejax.load(tmp_path).directions, model_8px.directions)


@pytest.mark.parametrize(("value", "dtype"), [(np.nan, "float32"), (1e6, "float16")])
def test_saving_non_finite_weights_raises(model_8px, tmp_path, value, dtype):
    generator = model_8px.generator.replace(w_mean=np.full(12, value, np.float32))
    with pytest.raises(flamejax.InputError, match=f"w_mean is not finite in {dtype}"):
        flamejax.save(tmp_path / "model", flamejax.Model(generator), dtype)
    with pytest.raises(flamejax.InputError, match="must be one of"):
        flamejax.save(tmp_path / "model", model_8px, "int8")
    assert list(tmp_path.iterdir()) == []


def test_invalid_direction_files_are_logged_and_skipped(
    model_8px, model_directory, tmp_path, caplog
):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    other = model_8px.generator.replace(
        params=jax.tree.map(np.negative, model_8px.generator.params)
    )
    flamejax.save_direction(
        directory / "directions/other.npz", model_8px.directions["smile"], other
    )
    (directory / "directions/broken.npz").write_bytes(b"PK\3\4")
    np.savez(directory / "directions/short.npz", np.ones(5))
    shutil.copy(directory / "styles/hat.npz", directory / "directions")
    shutil.copy(directory / "directions/smile.npz", directory / "styles")
    chex.assert_trees_all_equal(flamejax.load(directory), model_8px)
    assert len(caplog.messages) == 5
    assert "Skipping the model's directions/other.npz" in caplog.text


def test_find_models_by_space_matches_hash(model_directory, model_64px, tmp_path, monkeypatch):
    monkeypatch.setenv("FLAMEJAX_HOME", str(tmp_path))
    v1_directory = Path(__file__).parent / "stored/v1/model"
    for name, directory in (
        ("b", model_directory),
        ("a", model_directory),
        ("old", v1_directory),
        ("bare", v1_directory),
    ):
        shutil.copytree(directory, tmp_path / name)
    shutil.rmtree(tmp_path / "bare/directions")
    shutil.copytree(v1_directory.parent / "judge", tmp_path / "judge")
    for directory, names in ((model_directory, {"a", "b"}), (v1_directory, {"bare", "old"})):
        actual = find_models_by_space(hash_mapping_network(flamejax.load(directory).generator))
        assert names <= set(actual) <= {"a", "b", "bare", "old"}
        assert actual == sorted(actual)
    assert find_models_by_space(hash_mapping_network(model_64px.generator)) == ["faces"]


def test_logit_depends_only_on_minibatch_group():
    discriminator = init_random_weights(init_discriminator, OFFICIAL_CONFIG)
    images = sample_normal(8, 8, 8, 3)
    changed = np.concatenate([9 * images[:1], images[1:]])
    before, after = (np.asarray(discriminate(discriminator, x)) for x in (images, changed))
    assert (before != after).tolist() == [True] * 4 + [False] * 4


def test_repr_is_short_summary(model_with_discriminator):
    model, photo = model_with_discriminator, flamejax.read_photo(np.zeros((8, 8, 3), np.uint8))
    box, latents = flamejax.CropBox.centered((8, 8)), sample_normal(1, 4, 12)
    fit = flamejax.Fit(photo, (box,), latents, "", tuned=(model.generator,))
    for value, max_line_count, expected in (
        (model, 9, "Generator(size=8, code_shape=(4, 12), "),
        (model.directions["smile"], 1, "vector=(4, 12)"),
        (model.styles["hat"], 1, "StyleManifold("),
        (fit, 1, "codes=(1, 4, 12), tuned=True"),
        (advaejax.load(), 1, "VAE(size=64, variant='plain', "),
    ):
        lines = repr(value).splitlines()
        assert expected in repr(value)
        assert len(lines) <= max_line_count
        assert max(map(len, lines)) <= 120
