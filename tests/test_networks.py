"""The networks' public functions compose with JAX's transformations."""

import inspect
import math
import re
import subprocess
import sys

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import flamejax
from flamejax.networks.cpu import tiling
from flamejax.networks.discriminator import DiscriminatorConfig, discriminate, init_discriminator
from flamejax.networks.encoder import init_encoder
from flamejax.networks.generator import GeneratorConfig, init_generator
from flamejax.networks.pyramid import PyramidConfig
from flamejax.networks.resnet import ResNetConfig
from tests.helpers import (
    ROOT,
    assert_close,
    compute_relative_error,
    gradient_matches_finite_difference,
    init_random_weights,
    sample_normal,
)

CASES = {
    "map_latents": ("generator", (6,)),
    "synthesize": ("generator", (4, 12)),
    "encode": ("encoder", (8, 8, 3)),
}


@pytest.mark.parametrize("name", CASES)
def test_batch_axes_jit_vmap_and_grad(model_8px, name):
    function = getattr(flamejax, name)
    network = getattr(model_8px, CASES[name][0])
    shape = CASES[name][1]
    x = sample_normal(2, 3, *shape)
    batched = np.asarray(jax.jit(function)(network, x))
    assert batched.shape[:2] == (2, 3)
    assert_close(function(network, x[1, 2]), batched[1, 2], 1e-5)
    assert_close(jax.vmap(function, (None, 0))(network, x), batched, 1e-5)
    probe = sample_normal(*batched.shape[2:])
    assert gradient_matches_finite_difference(
        lambda x: jnp.sum(function(network, x) * probe), x[0, 0]
    )


def test_synthesize_jvp_matches_vjp(model_8px):
    w = sample_normal(4, 12)
    tangent = sample_normal(4, 12, seed=1)
    cotangent = sample_normal(8, 8, 3)

    @jax.jit
    def compute_both_modes(w):
        render = lambda w: flamejax.synthesize(model_8px.generator, w)  # noqa: E731
        forward = jnp.vdot(jax.jvp(render, (w,), (tangent,))[1], cotangent)
        return forward, jnp.vdot(jax.vjp(render, w)[1](cotangent)[0], tangent)

    np.testing.assert_allclose(*compute_both_modes(w), rtol=1e-3)


def test_truncation_interpolates_to_mean_and_broadcasts(model_8px):
    w = np.asarray(
        flamejax.map_latents(model_8px.generator, sample_normal(6), np.array([0, 0.5, 1]))
    )
    np.testing.assert_allclose(w[0, 2], model_8px.generator.w_mean, atol=1e-6)
    np.testing.assert_allclose(w[1], (w[0] + w[2]) / 2, atol=1e-5)


def test_per_image_noise_keys_are_independent_of_batch(model_4px):
    w, keys = sample_normal(3, 2, 12), jax.random.split(jax.random.key(0), 3)
    noisy = flamejax.synthesize(model_4px.generator, w, keys)
    assert_close(flamejax.synthesize(model_4px.generator, w[2:], keys[2:]), noisy[2:], 1e-5)
    assert compute_relative_error(flamejax.synthesize(model_4px.generator, w), noisy) > 0.05
    assert_close(flamejax.synthesize(model_4px.generator, w, jax.random.PRNGKey(0)), noisy, 1e-5)


def test_bfloat16_synthesis_is_close_to_float32(model_8px):
    w = sample_normal(3, 4, 12)
    images_bfloat16 = flamejax.synthesize(model_8px.generator, w, dtype=jnp.bfloat16)
    assert images_bfloat16.dtype == jnp.float32
    assert (
        1e-4
        < compute_relative_error(images_bfloat16, flamejax.synthesize(model_8px.generator, w))
        < 0.03
    )


@pytest.mark.slow
def test_tiled_synthesis_matches_untiled(monkeypatch):
    generator = init_random_weights(init_generator, GeneratorConfig((4, 4, 4), (8,), 8, clamp=3.0))

    def render_images():
        render = inspect.unwrap(flamejax.synthesize)  # Bypasses the jit cache.
        return render(generator, sample_normal(2, 6, 8), jax.random.key(1))

    untiled = jax.jit(lambda: render_images())()
    monkeypatch.setattr(tiling, "MIN_TILED_RESOLUTION", 8)
    monkeypatch.setattr(tiling, "_STRIP_ROWS", 2)
    traced = jax.jit(lambda: render_images()).trace()
    assert "scan" in str(traced.jaxpr)
    assert_close(traced.lower().compile()(), untiled, 1e-4)


def test_prepared_generator_matches_generator(model_8px):
    w, prepared = sample_normal(3, 4, 12), flamejax.prepare(model_8px.generator)
    assert_close(
        flamejax.synthesize(prepared, w), flamejax.synthesize(model_8px.generator, w), 1e-6
    )


def test_stylespace_is_affine_map_of_latent_rows(model_8px):
    w, layers = sample_normal(3, 4, 12), model_8px.generator.params["synthesis"]
    s = flamejax.to_stylespace(model_8px.generator, w)
    rows = {"conv0": 0, "rgb0": 1, "conv1": 1, "conv2": 2, "rgb1": 3}
    assert s.keys() == rows.keys()
    for name, row in rows.items():
        kernel, bias = (np.asarray(layers[name]["style"][key]) for key in ("kernel", "bias"))
        assert_close(s[name], w[:, row] @ kernel / 12**0.5 + bias, 1e-5)

    sweep = np.array([1, 0, -1], np.float32)[:, None, None] * np.asarray(s["rgb1"])
    images = np.asarray(flamejax.synthesize(model_8px.generator, s | {"rgb1": sweep}))
    assert_close(images[0], flamejax.synthesize(model_8px.generator, w), 1e-5)
    assert (
        compute_relative_error(images[0] + images[2], 2 * images[1])
        < 1e-5
        < compute_relative_error(images[0], images[1])
    )


def test_feature_map_changes_are_local(model_8px):
    w = sample_normal(3, 4, 12)
    images = np.asarray(flamejax.synthesize(model_8px.generator, w))
    maps = np.array(flamejax.feature_maps(model_8px.generator, w, 1))
    assert maps.shape == (3, 8, 8, 8)
    maps[:, :2] = maps[::-1, :2]  # The top rows of another image.
    mixed = np.asarray(flamejax.synthesize(model_8px.generator, w, features={1: maps}))
    assert_close(mixed[:, 3:], images[:, 3:], 1e-5)
    assert_close(mixed[1], images[1], 1e-5)
    assert compute_relative_error(mixed[0, :3], images[0, :3]) > 0.05


def test_encode_ignores_masked_pixels(model_8px):
    images, mask = sample_normal(8, 8, 3), np.ones((8, 8, 1), np.float32)
    mask[2:5] = 0
    w = flamejax.encode(model_8px.encoder, images, mask)
    assert_close(flamejax.encode(model_8px.encoder, images + 1 - mask, mask), w, 1e-6)
    assert compute_relative_error(flamejax.encode(model_8px.encoder, images), w) > 1e-3


def test_new_weights_and_strengths_do_not_retrace(model_8px):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(1)
    def apply_smile(model, w, strength):
        return flamejax.apply_direction(w, model.directions["smile"], strength)

    doubled = jax.tree.map(lambda x: 2 * x, model_8px)
    assert_close(
        apply_smile(model_8px, sample_normal(4, 12), 1.0),
        apply_smile(doubled, sample_normal(4, 12), 0.25),
        1e-6,
    )


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.slow
def test_full_size_networks_lower_to_plain_convolutions(platform):
    key = jax.random.key(0)
    generator = jax.eval_shape(lambda: init_generator(key, GeneratorConfig()))
    assert sum(math.prod(x.shape) for x in jax.tree.leaves(generator.params)) == 30_370_060
    config = ResNetConfig() if platform == "tpu" else PyramidConfig()
    encoder = jax.eval_shape(lambda: init_encoder(key, config))
    reconstruct = jax.jit(lambda g, e, images: flamejax.synthesize(g, flamejax.encode(e, images)))
    images = jax.ShapeDtypeStruct((2, 256, 256, 3), jnp.float32)
    text = jax.export.export(reconstruct, platforms=[platform])(
        generator, encoder, images
    ).mlir_module()
    assert "stablehlo.convolution" in text
    assert "stablehlo.while" not in text
    assert not [line for line in text.splitlines() if "dot_general" in line and "<36x" in line]


@pytest.mark.parametrize(
    ("init", "apply", "config"),
    [
        (init_encoder, flamejax.encode, ResNetConfig(depths=(1, 1, 1, 1))),
        (init_encoder, flamejax.encode, PyramidConfig()),
        (init_discriminator, discriminate, DiscriminatorConfig((8,) * 7, official=True)),
    ],
)
@pytest.mark.slow
def test_no_dot_general_reads_strided_slice(init, apply, config):
    network = jax.eval_shape(lambda: init(jax.random.key(0), config))
    images = jax.ShapeDtypeStruct((1, 256, 256, 3), jnp.float32)
    text = jax.jit(apply).trace(network, images).lower(lowering_platforms=("cuda",)).as_text()
    assert "dot_general" in text
    for function in text.split("func.func"):
        strided = re.findall(r"(%\w+) = stablehlo.slice .*\d:\d+:2", function)
        assert not set(strided) & set(re.findall(r"dot_general (%\w+)", function))


def test_accelerator_flop_count_matches_plain_convolutions():
    generator = jax.eval_shape(lambda: init_generator(jax.random.key(0), GeneratorConfig()))
    traced = jax.jit(flamejax.synthesize).trace(
        generator, jax.ShapeDtypeStruct((18, 512), jnp.float32)
    )
    assert 148e9 < traced.lower(lowering_platforms=("cuda",)).cost_analysis()["flops"] < 160e9


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["Explicit", "apply_direction", "to_stylespace"], id="subset"),
        pytest.param(["Explicit"], marks=pytest.mark.slow, id="explicit"),
        pytest.param(["Auto"], marks=pytest.mark.slow, id="auto"),
    ],
)
@pytest.mark.slow
def test_sharded_results_match_single_device(arguments):
    subprocess.run([sys.executable, "-m", "tests.sharded", *arguments], check=True, cwd=ROOT)
