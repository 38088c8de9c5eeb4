"""Edits learned from a text prompt."""

import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import flamejax
from flamejax.cli.learn import main
from flamejax.files.siglip import load_siglip, tokenize
from flamejax.learning.pairs import text
from flamejax.networks.siglip import SigLIP, SigLIPConfig, embed_images, embed_texts, init_siglip
from tests.helpers import (
    assert_cli_error,
    assert_close,
    compute_relative_error,
    init_random_weights,
    sample_normal,
)


@pytest.mark.hub
def test_siglip_matches_transformers():
    expected, siglip = np.load(Path(__file__).parent / "reference/siglip.npz"), load_siglip()
    tokens = tokenize(expected["texts"].tolist())
    assert np.array_equal(tokens, expected["tokens"])
    assert_close(embed_texts(siglip, tokens), expected["text_embeddings"], 1e-4)
    y, x, channel = np.indices((224, 224, 3))
    image = np.sin(x * (channel + 1) / 17 + y * y / 2000)
    assert_close(embed_images(siglip, image[None]), expected["image_embedding"], 1e-4)
    with pytest.raises(flamejax.InputError, match="63 tokens"):
        tokenize(["red hair " * 40])


def test_siglip_embeddings_are_unit_vectors_and_independent_of_batch():
    siglip = init_random_weights(init_siglip, SigLIPConfig(8, 1, 2, 8, 4, 128, 1), 0.5)
    images, tokens = sample_normal(2, 8, 8, 3)[[0, 1, 0]], np.array([[0], [1], [0]])
    for embeddings in jax.device_get([embed_images(siglip, images), embed_texts(siglip, tokens)]):
        np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, 1e-5)
        assert_close(embeddings[2], embeddings[0], 1e-5)
        assert compute_relative_error(embeddings[1], embeddings[0]) > 1e-3


@pytest.fixture
def fake_siglip(monkeypatch):
    """Replace SigLIP's towers with embeddings in which the cosine threshold is meaningful.

    An image's axes are its redness, 1% of its redness, and a constant. "red" and "pink" select the
    first two, and any other word is the neutral prompt.
    """

    def embed_redness(_, images):
        redness = jnp.mean(images[..., 0] - images[..., 1], (1, 2))
        embeddings = jnp.stack([redness, redness / 100, jnp.ones_like(redness)], 1)
        return embeddings / jnp.linalg.norm(embeddings, axis=1, keepdims=True)

    def find_words(texts):
        return np.array([["red" in x, "pink" in x, True] for x in texts], np.float32)

    siglip = SigLIP(SigLIPConfig(size=8), {})
    monkeypatch.setattr(text, "load_siglip", lambda: siglip)
    monkeypatch.setattr(text, "tokenize", find_words)
    monkeypatch.setattr(text, "embed_texts", lambda _, tokens: tokens)
    monkeypatch.setattr(text, "embed_images", jax.jit(embed_redness))


@pytest.mark.usefixtures("fake_siglip")
@pytest.mark.slow
def test_text_pairs_approach_text_or_raise_below_min_cosine(model_8px):
    pairs = np.array(list(text.text_pairs(model_8px, "red")))
    positive, negative = np.mean(pairs[..., 0] - pairs[..., 1], (2, 3)).T
    assert (positive > negative + 0.1).tolist() == [True] * 12
    for phrase, cosine in (("pink", r"0\.00[1-9]"), ("xyzzy", r"0\.000")):
        with pytest.raises(flamejax.InputError, match=f"of {cosine}; the minimum is 0.045"):
            flamejax.learn_from_text(model_8px, phrase)


@pytest.mark.usefixtures("fake_siglip")
@pytest.mark.slow
def test_text_direction_increases_similarity_on_unseen_images(model_8px):
    w = flamejax.map_latents(model_8px.generator, sample_normal(3, 6), 0.5)
    edited = flamejax.apply_direction(w, flamejax.learn_from_text(model_8px, "red"))
    before, after = (np.asarray(flamejax.synthesize(model_8px.generator, x)) for x in (w, edited))
    red, green, _ = np.mean(after - before, (1, 2)).T
    assert (red > green + 0.1).all()


def test_text_region_contains_named_classes():
    assert flamejax.parts_of(text.find_text_region("Green HAIR and red lipstick")) == [
        "lips",
        "hair",
    ]
    assert flamejax.parts_of(text.find_text_region("thick eyebrows")) == ["brows"]
    assert "hair" not in flamejax.parts_of(text.find_text_region("in a chair"))


def test_invalid_text_exits_with_single_line_error(model_directory, tmp_path, monkeypatch):
    options = "x", "--model", model_directory, "--out", tmp_path / "x.npz", "--text"
    for phrase, message in (("", "no words"), (" ?! ", "no words"), ("red " * 500, "Shorten it")):
        assert message in assert_cli_error(main, *options, phrase)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "extra [text]" in assert_cli_error(main, *options, "red hair")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_unreachable_hub_exits_with_single_line_error(model_directory, tmp_path, monkeypatch):
    with socket.socket() as closed:  # The client reads its address when it is imported.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        options = "--text", "red", "--model", model_directory, "--out", tmp_path / "x.npz"
        script = "import time, flamejax.learn; time.sleep = lambda _: None; flamejax.learn.main()"
        run = subprocess.run(
            [sys.executable, "-c", script, "x", *options], capture_output=True, text=True
        )
    assert run.returncode == 1
    assert run.stderr.splitlines()[-1].startswith("error: tokenizer.json of google/siglip")
    assert len(run.stderr.splitlines()) == 1
