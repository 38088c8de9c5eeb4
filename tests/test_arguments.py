"""Validation of array arguments, and valid edge cases such as empty batches."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from PIL import Image

import advaejax
import flamejax
from advaejax.model import VAEConfig, init_vae
from flamejax.networks import GeneratorConfig, init_generator
from tests.helpers import init_random_weights, sample_normal

W, IMAGES, PAIRS = sample_normal(3, 4, 12), sample_normal(3, 8, 8, 3), sample_normal(2, 3, 4, 12)
UINT8_IMAGES, NCHW = IMAGES.astype(np.uint8), IMAGES.transpose(0, 3, 1, 2)
DIRECTION = flamejax.Direction(np.ones((4, 12), np.float32), np.ones((), np.float32))
MISMATCHED_DIRECTION = flamejax.Direction(np.ones((6, 12), np.float32), np.ones((), np.float32))


def insert_non_finite(x, value=np.nan):
    x = x.copy()
    x[1, 2] = value
    return x


@pytest.fixture(scope="module")
def networks(model_with_discriminator):
    """The networks for which single letters stand in the tables of arguments."""
    model = model_with_discriminator
    conditional = init_random_weights(
        init_generator, GeneratorConfig((4,), (4,), 6, classes=10, label_dim=4)
    )
    vae = init_random_weights(init_vae, VAEConfig(("smiling",), widths=(4,), other_dim=2))
    return {
        "G": model.generator,
        "E": model.encoder,
        "D": model.discriminator,
        "C": conditional,
        "V": vae,
    }


def call_with_networks(networks, function, *args, **options):
    return function(*(networks[x] if isinstance(x, str) else x for x in args), **options)


INVALID_CALLS = [
    (flamejax.map_latents, ("G", sample_normal(6)), {"label": 1}, "takes no `label`"),
    (flamejax.map_latents, ("C", sample_normal(6)), {}, "needs a `label` from 0 to 9"),
    (flamejax.map_latents, ("C", sample_normal(6)), {"label": 99}, "from 0 to 9, not 99"),
    (flamejax.map_latents, ("C", sample_normal(6)), {"label": [0, -1]}, "not -1"),
    (flamejax.map_latents, ("C", sample_normal(6)), {"label": np.eye(10)[3]}, "not float64"),
    (flamejax.map_latents, ("G", sample_normal(6), np.nan), {}, "`truncation` must be finite"),
    (flamejax.map_latents, ("G", sample_normal(7)), {}, r"\(\.\.\., 6\), but has \(7,\)"),
    (
        flamejax.synthesize,
        ("G", sample_normal(3, 12)),
        {},
        r"jnp.repeat\(w\[..., None, :\], 4, -2\)",
    ),
    (flamejax.synthesize, ("G", sample_normal(3, 1, 12)), {}, r"jnp.repeat\(w, 4, -2\)"),
    (flamejax.synthesize, ("G", sample_normal(18, 512)), {}, "another model"),
    (flamejax.synthesize, ("G", W, 7), {}, r"jax.random.key\(7\)"),
    (flamejax.synthesize, ("G", W, np.zeros((2, 2), np.uint32)), {}, "one for each"),
    (flamejax.synthesize, ("G", {"conv0": sample_normal(16)}), {}, "differs in .*'conv1'"),
    (flamejax.synthesize, ("G", W), {"features": {3: IMAGES}}, "from 0 to 2, not 3"),
    (flamejax.synthesize, ("G", W), {"features": {1: IMAGES}}, r"\(\.\.\., 8, 8, 8\)"),
    (flamejax.feature_maps, ("G", W, -1), {}, "from 0 to 2, not -1"),
    (flamejax.to_stylespace, ("G", sample_normal(12)), {}, r"Convert a W latent code to W\+"),
    (flamejax.encode, ("E", UINT8_IMAGES), {}, r"uint8.*images / 127.5 - 1"),
    (flamejax.encode, ("E", NCHW), {}, r"jnp.moveaxis\(images, -3, -1\)"),
    (flamejax.encode, ("E", Image.new("RGB", (8, 8))), {}, "flamejax.to_array"),
    (flamejax.encode, ("E", IMAGES[:, :0]), {}, "no pixels"),
    (flamejax.encode, ("E", IMAGES, np.full((8, 8, 1), 255)), {}, "mask / 255"),
    (flamejax.encode, ("E", IMAGES, np.ones((8, 8))), {}, r"mask\[..., None\]"),
    (
        flamejax.discriminate,
        ("D", IMAGES[:, :4, :4]),
        {},
        r"\(n, 8, 8, 3\), but has \(3, 4, 4, 3\)",
    ),
    (flamejax.discriminate, ("D", IMAGES[0]), {}, r"\(n, 8, 8, 3\), but has \(8, 8, 3\)"),
    (flamejax.encode_for, ("G", None, UINT8_IMAGES), {}, "uint8"),
    (flamejax.invert, ("G", UINT8_IMAGES, W), {}, "uint8"),
    (flamejax.invert, ("G", IMAGES, W[:, 0]), {}, r"Convert a W latent code to W\+"),
    (flamejax.invert, ("G", IMAGES, W[:2]), {}, "share leading axes"),
    (
        flamejax.invert,
        ("G", insert_non_finite(IMAGES), W),
        {},
        r"`images` .* nan at \[1, 2, 0, 0\]",
    ),
    (flamejax.invert, ("G", IMAGES, W, -1), {}, "`steps` must be an integer"),
    (flamejax.tune, ("G", IMAGES, W), {"optimiser": optax.sgd(1), "learning_rate": 1}, "own rate"),
    (flamejax.tune, ("G", NCHW, W), {}, "moveaxis"),
    (flamejax.tune, ("G", IMAGES[:0], W[:0]), {}, "needs an image"),
    (flamejax.estimate_direction, (*PAIRS, [1.5]), {}, "integers from 0 to 3, not float64"),
    (flamejax.estimate_direction, (*PAIRS, [True, False]), {}, r"shape \(4,\)"),
    (flamejax.estimate_direction, (*PAIRS, np.zeros(4, bool)), {}, "at least one layer"),
    (
        flamejax.estimate_direction,
        (insert_non_finite(PAIRS[0]), PAIRS[1]),
        {},
        r"`w_with` .* nan at \[1, 2",
    ),
    (
        flamejax.choose_pairs,
        (PAIRS[0], insert_non_finite(PAIRS[1], np.inf)),
        {},
        "`w_without` .* inf",
    ),
    (flamejax.choose_pairs, PAIRS, {"count": -1}, "`count`"),
    (flamejax.estimate_direction, PAIRS[:, :0], {}, "needs a pair"),
    (flamejax.estimate_direction, PAIRS[:, 0], {}, r"w\[None\]"),
    (flamejax.estimate_direction, (W, W[:2]), {}, "one shape"),
    (flamejax.apply_direction, (W[:, 0], DIRECTION), {}, r"Convert a W latent code to W\+"),
    (
        flamejax.apply_direction,
        (W, DIRECTION, np.ones(5)),
        {},
        r"\(3,\) of `w`, \(5,\) of `strength`",
    ),
    (
        flamejax.hold_fixed,
        (DIRECTION, MISMATCHED_DIRECTION),
        {},
        r"\(\.\.\., 4, 12\), but has \(6, 12\)",
    ),
    (flamejax.fit_style_manifold, (DIRECTION,), {}, "must be a stack"),
    (
        flamejax.fit_style_manifold,
        (flamejax.Direction(insert_non_finite(W), np.ones(3)),),
        {},
        "nan",
    ),
    (advaejax.encode, ("V", UINT8_IMAGES), {}, "uint8"),
    (advaejax.classify, ("V", NCHW), {}, "moveaxis"),
    (
        advaejax.decode,
        ("V", advaejax.Code(sample_normal(2), sample_normal(2))),
        {},
        "`code.attributes`",
    ),
    (advaejax.line_drawing, (UINT8_IMAGES,), {}, "uint8"),
]


@pytest.mark.parametrize(("function", "args", "options", "message"), INVALID_CALLS)
def test_invalid_argument_raises_input_error_with_advice(
    networks, function, args, options, message
):
    with pytest.raises(flamejax.InputError, match=message):
        call_with_networks(networks, function, *args, **options)


@pytest.mark.parametrize(
    ("function", "args", "shape"),
    [
        (flamejax.map_latents, ("G", sample_normal(0, 6)), (0, 4, 12)),
        (flamejax.synthesize, ("G", sample_normal(2, 0, 4, 12)), (2, 0, 8, 8, 3)),
        (flamejax.encode, ("E", IMAGES[:0]), (0, 4, 12)),
        (flamejax.invert, ("G", IMAGES[:0], W[:0]), (0, 4, 12)),
        (flamejax.estimate_direction, (sample_normal(0, 3, 4, 12),) * 2, (0, 4, 12)),
        (advaejax.classify, ("V", IMAGES[:0]), (0, 1)),
        (
            advaejax.decode,
            ("V", advaejax.Code(sample_normal(0, 1), sample_normal(2))),
            (0, 8, 8, 3),
        ),
        (advaejax.line_drawing, (IMAGES[:0],), (0, 8, 8, 1)),
    ],
)
def test_empty_batch_returns_empty_result(networks, function, args, shape):
    assert jax.tree.leaves(call_with_networks(networks, function, *args))[0].shape == shape


def test_boolean_layer_mask_works_under_jit():
    layer_mask = np.arange(4) >= 2
    direction = flamejax.estimate_direction(*PAIRS, layer_mask)
    assert direction.layers == [2, 3]
    assert jax.jit(flamejax.estimate_direction)(*PAIRS, direction.mask).layers == [2, 3]


def test_value_checks_are_absent_from_jaxpr(networks):
    def run_pipeline(z, label, images, mask):
        w = flamejax.map_latents(networks["C"], z, label=label)
        return flamejax.estimate_direction(w, 2 * w), flamejax.encode(networks["E"], images, mask)

    program = str(
        jax.make_jaxpr(run_pipeline)(sample_normal(3, 6), jnp.arange(3), IMAGES, IMAGES[..., :1])
    )
    assert "is_finite" not in program
    assert "callback" not in program
