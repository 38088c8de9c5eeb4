"""`python -m ports`: porting local checkpoint files."""

import pickle

import chex
import numpy as np
import pytest
from PIL import Image

import flamejax
from flamejax import edit
from flamejax.files.external.pickles import read_pickle
from flamejax.networks.generator import GeneratorConfig, init_generator
from ports.__main__ import main
from ports.checkpoints import convert_encoder, convert_generator
from tests.helpers import (
    assert_cli_error,
    init_random_weights,
    run_cli,
    sample_normal,
    write_photos,
)
from tests.seeded import CONTAINER_DIRECTORY

GENERATOR = CONTAINER_DIRECTORY / "rosinality-zip.pt"
DATA = GENERATOR.read_bytes()
PAGE = b"\n<!DOCTYPE html><title>Quota exceeded</title>"


@pytest.fixture
def weights():
    return dict(read_pickle(GENERATOR)["g_ema"])


def write_checkpoint(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else pickle.dumps(contents, 4))
    return path


def test_format_is_detected_by_content(tmp_path):
    misnamed = write_checkpoint(
        tmp_path / "ffhq.pt", (CONTAINER_DIRECTORY / "ada.pkl").read_bytes()
    )
    run_cli(main, misnamed, "--domain", "cars", "--out", tmp_path / "model")
    model = flamejax.load(tmp_path / "model")
    assert (model.domain, model.generator.config.size, model.encoder) == ("cars", 32, None)
    assert "already exists" in assert_cli_error(main, GENERATOR, "--out", tmp_path / "model")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (DATA[:50_000], "truncated"),
        (PAGE, "web page"),
        ((CONTAINER_DIRECTORY / "stylegan3.pkl").read_bytes(), "StyleGAN3"),
        ({"state_dict": {"layer5.conv5.weight": sample_normal(3)}}, "only an encoder"),
        ({"weights": [1, 2]}, "no StyleGAN2 generator"),
        ({"input.input": sample_normal(1)}, "not a supported network: it lacks"),
    ],
    ids=range(6),
)
def test_invalid_file_exits_with_single_line_error(tmp_path, contents, message):
    error = assert_cli_error(
        main, write_checkpoint(tmp_path / "bad.pt", contents), "--out", tmp_path / "model"
    )
    assert message in error
    assert "bad.pt" in error
    assert [path.name for path in tmp_path.iterdir()] == ["bad.pt"]


def test_missing_and_unexpected_tensors_are_listed_together(weights):
    weights["adapter.weight"] = weights.pop("convs.1.activate.bias")
    del weights["style.1.bias"]
    pattern = r"missing tensors: convs.1.activate.bias, style.1.bias; unexpected .*adapter.weight"
    with pytest.raises(flamejax.InputError, match=pattern):
        convert_generator({"g_ema": weights})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("conv1.activate.bias", sample_normal(3), "misshapen tensors: conv1.activate.bias"),
        ("conv1.noise.weight", np.array([np.nan]), "non-finite tensors: conv1.noise.weight"),
        ("convs.0.conv.blur.kernel", np.ones((4, 4)), "filter other than"),
    ],
)
def test_invalid_tensor_raises(weights, name, value, message):
    with pytest.raises(flamejax.InputError, match=message):
        convert_generator({"g_ema": weights | {name: value}})


def test_missing_noise_and_mean_are_seeded(weights):
    without_noise = {name: x for name, x in weights.items() if not name.startswith("noises.")}
    generator = convert_generator({"g_ema": without_noise})
    chex.assert_trees_all_equal(generator, convert_generator(without_noise))
    assert np.std(generator.noise[-1]) == pytest.approx(1, abs=0.1)
    w = np.asarray(flamejax.map_latents(generator, sample_normal(5000, 24)))[:, 0]
    assert np.abs(w.mean(0) - generator.w_mean).max() < 0.1 * w.std()


def test_incompatible_encoder_raises(tmp_path, model_8px):
    encoder = write_checkpoint(
        tmp_path / "e.pth", {"state_dict": {"layer5.conv5.weight": sample_normal(9216, 2, 1, 1)}}
    )
    message = assert_cli_error(main, GENERATOR, encoder, "--out", tmp_path / "model")
    assert "e.pth contains an encoder that outputs 9216 values" in message
    other = {
        "state_dict": {"encoder.input_layer.0.weight": sample_normal(1)},
        "opts": {"encoder_type": "ProgressiveBackbone"},
    }
    with pytest.raises(flamejax.InputError, match="ProgressiveBackbone"):
        convert_encoder(other, model_8px.generator)


@pytest.mark.parametrize(("channels", "mode"), [(1, "RGB"), (4, "RGBA")])
def test_grayscale_and_rgba_generators_render_seeds_and_reject_photos(tmp_path, channels, mode):
    config = GeneratorConfig(widths=(4,), mapping_widths=(4,), z_dim=4, channels=channels)
    flamejax.save(
        tmp_path / "model", flamejax.Model(init_random_weights(init_generator, config, 0.5))
    )
    options = "--model", tmp_path / "model", "--out", tmp_path / "out"
    run_cli(edit.main, "--seeds", 1, *options)
    with Image.open(tmp_path / "out/seed0001.png") as image:
        assert (image.mode, image.size) == (mode, (4, 4))
    message = assert_cli_error(edit.main, write_photos(tmp_path / "in", 1), "--aligned", *options)
    assert f"renders {channels}-channel images" in message
