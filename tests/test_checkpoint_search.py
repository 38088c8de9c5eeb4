"""Networks are found in a checkpoint by their tensor names, at any nesting depth."""

import dataclasses
import pickle
import re

import chex
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import flamejax
from flamejax.files.external.pickles import read_pickle
from ports import port
from ports.__main__ import main
from ports.checkpoints import convert_generator
from ports.search import flatten_checkpoint
from tests import seeded
from tests.helpers import assert_cli_error, run_cli, sample_normal

E4E = seeded.make_checkpoint("restyle-e4e-faces")
MEAN = E4E["latent_avg"]
WEIGHTS = flatten_checkpoint(E4E).select("state_dict.decoder.").tensors
OTHER_WEIGHTS = {name: x if name.endswith("kernel") else -x for name, x in WEIGHTS.items()}


class Module:
    """Pickles as a `torch.nn.Module` does."""

    def __init__(self, tensors):
        self._parameters = {name: x for name, x in tensors.items() if "." not in name}
        self._buffers, self.cache, self.owner = {}, sample_normal(3), self
        children = {name.split(".")[0] for name in tensors if "." in name}
        self._modules = {
            name: Module(flatten_checkpoint(tensors).select(f"{name}.")[0]) for name in children
        }


def write_pickle(path, contents):
    path.write_bytes(pickle.dumps(contents, 5))
    return path


def add_prefix(prefix, tensors):
    return {prefix + name: x for name, x in tensors.items()}


@pytest.fixture(scope="module")
def generator():
    return convert_generator(E4E)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"g": WEIGHTS},
        {"model": {"networks": [{"generator": WEIGHTS}], "losses": [0.5] * 1000}},
        add_prefix("module._orig_mod.", WEIGHTS),
        {"state_dict": add_prefix("gan.G.", OTHER_WEIGHTS) | add_prefix("gan.GEma.", WEIGHTS)},
        {"g": OTHER_WEIGHTS, "g_ema": Module(WEIGHTS)},
        {"a": WEIGHTS, "b": dict(WEIGHTS)},
        WEIGHTS,
    ],
    ids=["under g", "nested", "prefix", "averaged", "module", "twice", "bare"],
)
def test_generator_is_found_in_any_container(generator, tmp_path, wrapped):
    path = write_pickle(tmp_path / "x.bin", wrapped | {"latent_avg": MEAN})
    chex.assert_trees_all_equal(port(path).generator, generator)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_port_reads_safetensors(generator, tmp_path, dtype):
    tensors = {name: x.astype(dtype) for name, x in (WEIGHTS | {"latent_avg": MEAN}).items()}
    safetensors.numpy.save_file(tensors, tmp_path / "x.pt")
    chex.assert_trees_all_close(port(tmp_path / "x.pt").generator, generator, rtol=2**-8)


def test_nvidia_network_converts_alone_and_as_state_dict(caplog):
    snapshot = read_pickle(seeded.CONTAINER_DIRECTORY / "tensorflow.pkl")
    chex.assert_trees_all_equal(convert_generator(snapshot[2]), convert_generator(snapshot))
    module = read_pickle(seeded.CONTAINER_DIRECTORY / "ada.pkl")["G_ema"]
    expected = convert_generator(module)
    expected = expected.replace(config=dataclasses.replace(expected.config, clamp=256))
    assert not caplog.text
    chex.assert_trees_all_equal(convert_generator(flatten_checkpoint(module).tensors), expected)
    assert "does not record its clamp" in caplog.text


def test_ambiguous_checkpoint_lists_generators(generator, tmp_path):
    path = write_pickle(
        tmp_path / "x.pt", {"frozen": OTHER_WEIGHTS, "tuned": WEIGHTS, "latent_avg": MEAN}
    )
    message = assert_cli_error(main, path, "--out", tmp_path / "model")
    assert "several generators: frozen, tuned. Choose one with --key" in message
    chex.assert_trees_all_equal(port(path, key="tuned").generator, generator)


def replace_tensor(name, value):
    return E4E | {"state_dict": E4E["state_dict"] | {name: value}}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (
            replace_tensor("decoder.input.input", sample_normal(1, 8, 4, 2)),
            "4x8 images, but only square",
        ),
        (
            replace_tensor("encoder.input_layer.0.weight", sample_normal(16, 1, 3, 3)),
            "1-channel images",
        ),
        (replace_tensor("decoder.conv1.gain", sample_normal(1)), "unexpected tensors: conv1.gain"),
        ({"stylegan_decoder.style_conv1.bias": sample_normal(1)}, "GFPGAN"),
        (E4E["state_dict"] | {"latent_avg": MEAN}, "without its opts"),
        (seeded.make_checkpoint("rosinality-discriminator"), "only a discriminator"),
        ({"g_synthesis.blocks.4x4.const": sample_normal(1)}, "StyleGAN1"),
    ],
    ids=range(7),
)
def test_unsupported_checkpoint_error_names_cause(tmp_path, contents, message):
    with pytest.raises(flamejax.InputError, match=message):
        port(write_pickle(tmp_path / "x.pt", contents))


def test_networks_beside_encoder_are_skipped_by_name(tmp_path, caplog):
    extra = {"residue.conv.weight": sample_normal(2), "grid_align.0.weight": sample_normal(2)}
    model = port(write_pickle(tmp_path / "x.pt", E4E | {"state_dict": E4E["state_dict"] | extra}))
    assert "Skipping grid_align, residue:" in caplog.text
    chex.assert_trees_all_equal(model, port(write_pickle(tmp_path / "e4e.pt", E4E)))


def test_training_counters_are_skipped_by_name(caplog):
    network = read_pickle(seeded.CONTAINER_DIRECTORY / "tensorflow.pkl")[2]
    expected = convert_generator(network)
    network["variables"] += [("epochs", 3.0), ("epochs_1", 0.0), ("pl_mean", np.ones(1))]
    network["components"]["synthesis"]["variables"].append(("global_step", np.array(7)))
    chex.assert_trees_all_equal(convert_generator(network), expected)
    assert "epochs, epochs_1, pl_mean, synthesis/global_step" in caplog.text


def rename_for_basicsr(tensors):
    scopes = {"style": "style_mlp", "conv1": "style_conv1", "convs": "style_convs"}
    renamed = {"constant_input.weight": tensors["input.input"]}
    for name, tensor in tensors.items():
        if not name.endswith(("kernel", "input")):
            scope, *parts = name.replace("noise_", "noise").split(".")
            parts = ["modulated_conv" if x == "conv" else x for x in parts if x != "noise"]
            renamed[".".join([scopes.get(scope, scope), *parts])] = tensor
    return renamed


@pytest.mark.parametrize("prefix", ["", "stylegan_decoder."])
def test_basicsr_layout_equals_rosinality_layout(generator, prefix):
    contents = {
        key: add_prefix(prefix, rename_for_basicsr(tensors))
        for key, tensors in (("params", OTHER_WEIGHTS), ("params_ema", WEIGHTS))
    }
    chex.assert_trees_all_equal(convert_generator(contents | {"latent_avg": MEAN}), generator)


def test_genforce_layout_equals_tensorflow_layout():
    """GenForce's weights are TensorFlow's, renamed and transposed."""
    network = read_pickle(seeded.CONTAINER_DIRECTORY / "tensorflow.pkl")[2]
    variables = flatten_checkpoint(network).tensors
    tensors = {
        "truncation.w_avg": variables["dlatent_avg"],
        "synthesis.early_layer.const": variables["synthesis.4x4/Const/const"],
        "synthesis.upsample.kernel": np.outer([1, 3, 3, 1], [1, 3, 3, 1])[None, None] / 16,
    }
    for name, x in variables.items():
        transposed = x.transpose(3, 2, 0, 1) if x.ndim == 4 else x.T
        if name.startswith("mapping."):
            tensors[name.lower().replace("/", ".")] = transposed
        elif name.startswith("synthesis.noise"):
            tensors[f"synthesis.layer{name.removeprefix('synthesis.noise')}.noise"] = x
        elif match := re.fullmatch(r"synthesis\.(\d+)x\d+/(Conv|ToRGB)(\w*)/(\w+)", name):
            level = int(match[1]).bit_length() - 3
            layer = f"layer{2 * level - (match[3] == '0_up')}"
            scope = f"output{level}" if match[2] == "ToRGB" else layer
            tensors[f"synthesis.{scope}.{match[4].replace('mod_', 'style.')}"] = transposed
    training_copy = {name: -x for name, x in tensors.items()}
    actual = convert_generator({"generator": training_copy, "generator_smooth": tensors})
    chex.assert_trees_all_equal(actual, convert_generator(network))


def test_encoder_of_other_generator_requires_any_model(tmp_path):
    matching = write_pickle(tmp_path / "own.pt", WEIGHTS | {"latent_avg": MEAN})
    other = write_pickle(tmp_path / "other.pt", OTHER_WEIGHTS | {"latent_avg": -MEAN})
    encoder_weights = {
        name: x for name, x in E4E["state_dict"].items() if name.startswith("encoder.")
    }
    for contents in (E4E | {"state_dict": encoder_weights}, E4E):
        encoder = write_pickle(tmp_path / "e4e.pt", contents)
        assert port(matching, encoder).encoder.config.iterations == 3
        message = assert_cli_error(main, other, encoder, "--out", tmp_path / "model")
        assert "e4e.pt contains an encoder for another generator" in message
    run_cli(main, other, encoder, "--any-model", "--out", tmp_path / "model")
    assert flamejax.load(tmp_path / "model").encoder.config == port(encoder).encoder.config


def test_unsupported_discriminator_is_skipped(tmp_path, caplog):
    contents = seeded.make_checkpoint("ada-discriminator") | {"g": WEIGHTS, "latent_avg": MEAN}
    assert port(write_pickle(tmp_path / "x.pt", contents)).discriminator.config.clamp == 1
    contents["D"]["mapping.embed.weight"] = sample_normal(4, 10)
    assert port(write_pickle(tmp_path / "x.pt", contents)).discriminator is None
    assert "is class-conditional" in caplog.text
