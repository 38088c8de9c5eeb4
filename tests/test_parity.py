"""The ports compute what the official PyTorch code computes."""

import pickle

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

import flamejax
from flamejax.files.networks import VGG_FORMAT, get_vgg_directory, load_vgg
from flamejax.model import hash_mapping_network
from flamejax.networks.discriminator import discriminate
from flamejax.networks.vgg import lpips
from ports import port
from ports.checkpoints import convert_discriminator, convert_encoder, convert_generator
from ports.perceptual import port_vgg
from tests import seeded
from tests.helpers import assert_close

RELATIVE_TOLERANCE = 1e-4


@pytest.fixture(autouse=True)
def _use_highest_precision():
    """Accelerators multiply at lower precision by default."""
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def enable_optimizations():
    """Compile as users do. `conftest.py` disables XLA's optimizations."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


def check_generator(generator, expected):
    label, index = expected.get("label"), expected["index"]
    assert_close(
        flamejax.map_latents(generator, expected["z"], 1.0, label)[:, -1],
        expected["w"],
        RELATIVE_TOLERANCE,
    )
    if "w_truncated" in expected:
        w = flamejax.map_latents(generator, expected["z"], 0.7, label)
        assert_close(w[:, 0], expected["w_truncated"], RELATIVE_TOLERANCE)
    images = np.asarray(flamejax.synthesize(generator, expected["wplus"]))
    assert_close(images[:, index][:, :, index], expected["image"], RELATIVE_TOLERANCE)


@pytest.mark.parametrize(
    ("file", "case"),
    [
        *((f"{n}.pkl", n) for n in ("ada", "ada-clamp", "ada-conditional", "ngc", "tensorflow")),
        ("rosinality-zip.pt", "rosinality"),
        ("rosinality-legacy.pt", "rosinality"),
    ],
)
def test_container_formats_match_pytorch(file, case, tmp_path):
    model = port(seeded.CONTAINER_DIRECTORY / file)
    flamejax.save(tmp_path / "model", model)
    generator = flamejax.load(tmp_path / "model").generator
    check_generator(generator, dict(np.load(seeded.CONTAINER_DIRECTORY / f"{case}.npz")))
    assert hash_mapping_network(generator) == hash_mapping_network(model.generator)


@pytest.mark.slow
def test_paper_generator_and_encoder_match_pytorch(enable_optimizations):
    generator = convert_generator(seeded.make_checkpoint("composition-ffhq-generator"))
    check_generator(generator, seeded.load_expected("composition-ffhq-generator"))
    encoder = convert_encoder(seeded.make_checkpoint("composition-ffhq-encoder"), generator)
    expected = seeded.load_expected("composition-ffhq-encoder")
    assert_close(
        flamejax.encode(encoder, *seeded.make_images(int(expected["size"]))),
        expected["encoded"],
        RELATIVE_TOLERANCE,
    )


@pytest.mark.parametrize("case", ["e4e-ffhq", "psp-ffhq"])
@pytest.mark.slow
def test_combined_checkpoints_match_pytorch(case):
    contents, expected = seeded.make_checkpoint(case), seeded.load_expected(case)
    generator = convert_generator(contents)
    check_generator(generator, expected)
    images, _ = seeded.make_images(int(expected["size"]))
    assert_close(
        flamejax.encode(convert_encoder(contents, generator), images),
        expected["encoded"],
        RELATIVE_TOLERANCE,
    )


@pytest.mark.parametrize("case", ["restyle-e4e-faces", "restyle-psp-cars"])
def test_restyle_iterations_match_pytorch(case):
    contents, expected = seeded.make_checkpoint(case), seeded.load_expected(case)
    generator = convert_generator(contents)
    encoder, image = convert_encoder(contents, generator), seeded.make_images(256)[0][:1]
    assert_close(
        flamejax.encode_for(generator, encoder, image), expected["encoded"], RELATIVE_TOLERANCE
    )
    with pytest.raises(flamejax.InputError, match="encode_for"):
        flamejax.encode(encoder, image)


@pytest.mark.parametrize("family", ["rosinality", "ada", "tensorflow"])
def test_discriminators_match_pytorch(family):
    case = f"{family}-discriminator"
    contents, images = seeded.make_checkpoint(case), seeded.make_images(16)[0]
    if family == "tensorflow":
        variables = [(name.replace(":", "/"), x) for name, x in contents["D"].items()]
        contents = {"variables": variables, "static_kwargs": {"conv_clamp": 1}}
    batch = np.concatenate([images, images[:, ::-1] / 2])
    logits = discriminate(convert_discriminator(contents), batch)
    assert_close(logits, seeded.load_expected(case)["logits"], RELATIVE_TOLERANCE)


@pytest.mark.slow
def test_lpips_matches_reference_package(tmp_path):
    trunk, heads = seeded.make_vgg_weights()
    save_file(trunk, tmp_path / "trunk")
    (tmp_path / "heads").write_bytes(pickle.dumps(heads, 4))
    VGG_FORMAT.save(get_vgg_directory(), port_vgg(tmp_path / "trunk", tmp_path / "heads"))
    images, _ = seeded.make_images(40)
    actual = lpips(load_vgg(), images, np.stack([images[1], 0.8 * images[1]]))
    np.testing.assert_allclose(
        actual, [0.82075799, 0.00803532], rtol=RELATIVE_TOLERANCE
    )  # From lpips 0.1.4.
