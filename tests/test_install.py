"""Official models: downloads from a server on loopback, and the check that follows."""

import functools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import flamejax
import ports
from flamejax.files.atomic import SIGNATURE
from flamejax.networks.generator import GeneratorConfig
from ports import official
from ports.__main__ import main
from ports.downloads import RemoteFile
from tests.helpers import assert_cli_error, assert_close, run_cli


@pytest.mark.parametrize(
    ("data", "digest", "message"),
    [
        (b"data", "0" * 64, "wrong SHA-256"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", None, "web page"),
        (b'{"error": 1}', None, "contains no StyleGAN2"),
        (None, None, "status 404"),
    ],
    ids=range(4),
)
def test_failed_download_leaves_no_file_and_gives_advice(
    http_server, monkeypatch, tmp_path, data, digest, message
):
    remote = RemoteFile(
        http_server.publish("/a", data) if data else f"{http_server.address}/a", digest
    )
    monkeypatch.setitem(official.MODELS, "ffhq", official.OfficialModel((remote,), "faces"))
    error = assert_cli_error(main, "ffhq")
    assert message in error
    assert "port your own copy, with --domain faces" in error
    assert not [file for file in tmp_path.rglob("[!.]*") if file.is_file()]


def test_unknown_model_name_suggests_closest():
    assert "Did you mean 'ffhq'?" in assert_cli_error(main, "fhq")


@pytest.fixture
def publish_model(http_server, model_64px, monkeypatch, tmp_path):
    """Serve the 64 px generator as `ffhq`. Its `bald` is `bangs`, which installing negates."""
    monkeypatch.setattr(official, "_OFFSET_KEYS", {"smile": "smile", "bald": "bald"})

    def publish_model(smile=1):
        ports.export_model(flamejax.Model(model_64px.generator), tmp_path / "g.pt")
        edits = {
            "smile": smile * model_64px.directions["smile"],
            "bald": model_64px.directions["bangs"],
        }
        offsets = {name: edit.offset.tolist() for name, edit in edits.items()}
        generator = RemoteFile(http_server.publish("/g.pt", (tmp_path / "g.pt").read_bytes()))
        edits = RemoteFile(http_server.publish("/a.json", json.dumps(offsets).encode()))
        monkeypatch.setitem(
            official.MODELS, "ffhq", official.OfficialModel((generator,), "faces", edits)
        )

    return publish_model


def test_install_creates_named_model_with_directions(
    publish_model, http_server, model_64px, tmp_path, capsys
):
    publish_model()
    run_cli(main, "ffhq")
    assert "non-commercial" in capsys.readouterr().err
    assert (tmp_path / "home/ffhq/check.png").exists()
    bald = ports.install("FFHQ").directions["bald"]
    assert http_server.requests == [("/g.pt", 0), ("/a.json", 0)]
    assert_close(bald.offset, -model_64px.directions["bangs"].offset, 1e-6)


@pytest.mark.parametrize("name", ["edit_a_photo", "learn_and_sample"])
@pytest.mark.slow
def test_notebook_installs_official_model(publish_model, http_server, name, monkeypatch):
    publish_model()
    monkeypatch.setattr(ports, "install", functools.partial(ports.install, check=False))
    cells = json.loads((Path(__file__).parents[1] / f"notebooks/{name}.ipynb").read_bytes())[
        "cells"
    ]
    (source,) = (text for cell in cells if "ports.install" in (text := "".join(cell["source"])))
    exec("".join(source.partition("ports.install(MODEL)")[:2]), names := {"MODEL": "ffhq"})
    assert http_server.requests == [("/g.pt", 0), ("/a.json", 0)]
    assert "lips" in flamejax.parts_of(names["model"].directions["smile"].region)


def test_negated_direction_fails_install_check(publish_model, tmp_path):
    publish_model(smile=-1)
    message = assert_cli_error(main, "ffhq")
    assert "because the direction smile has the wrong sign. Inspect" in message
    assert message.endswith("--no-check.")
    assert (tmp_path / "cache/downloads/ffhq-check.png").exists()
    assert not (tmp_path / "home/ffhq").exists()
    run_cli(main, "ffhq", "--no-check")
    assert "smile" in flamejax.load("ffhq").directions


def shuffle_weights(network):
    shuffle = np.random.default_rng(0).permutation
    params = jax.tree.map(lambda x: shuffle(np.ravel(x)).reshape(x.shape), network.params)
    return network.replace(params=params)


def test_shuffled_weights_fail_model_check(model_64px):
    model = model_64px.replace(directions={})
    assert ports.check_model(model).faults == []
    faults = ports.check_model(model.replace(encoder=shuffle_weights(model.encoder))).faults
    assert faults == ["its encoder does not reconstruct its images"]
    broken = model.replace(generator=shuffle_weights(model.generator), encoder=None)
    assert "no face is detected in its images" in ports.check_model(broken).faults


@pytest.mark.parametrize(
    ("version", "stored_sign", "expected_sign"), [(1, 1, -1), (1, -1, -1), (2, 1, 1)]
)
def test_load_direction_negates_v1_bald_direction(
    model_8px, tmp_path, version, stored_sign, expected_sign
):
    config = GeneratorConfig()
    vector = np.zeros(config.code_shape, np.float32)
    vector[0, :3] = 0.00106924, -0.00085251, 0.01678031
    header = {"writer": SIGNATURE, "kind": "direction", "version": version, "space": ""}
    np.savez(tmp_path / "bald.npz", vector=stored_sign * vector, scale=14.299031, **header)
    generator = model_8px.generator.replace(config=config)
    bald = flamejax.load_direction(tmp_path / "bald.npz", generator, any_model=True)
    np.testing.assert_array_equal(bald.vector, expected_sign * vector)
