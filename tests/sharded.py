"""Every public array function on two devices. It is a script, to set the device count."""

import sys
from functools import partial

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import advaejax
import flamejax
from advaejax.model import VAEConfig, init_vae
from flamejax import metrics, networks
from flamejax.networks.parser import init_parser
from flamejax.networks.vgg import make_vgg_shapes
from tests.helpers import init_random_weights, sample_normal

jax.config.update("jax_num_cpu_devices", 2)
GENERATOR = init_random_weights(
    networks.init_generator, networks.GeneratorConfig((4, 4), (6,), 6, 2, 2)
)
ENCODER = init_random_weights(networks.init_encoder, networks.ResNetConfig((4, 6), (4,), (1,), 8))
DISCRIMINATOR = init_random_weights(
    networks.init_discriminator, networks.DiscriminatorConfig((4, 4))
)
VAE = init_random_weights(init_vae, VAEConfig(("smiling",), "drawing", (4,), 2), 0.3)
W, PAIRS, IMAGES = sample_normal(4, 4, 6), sample_normal(2, 10, 3, 4, 6), sample_normal(4, 8, 8, 3)
EDITS, EDIT = flamejax.Direction(W, np.ones(4, np.float32)), flamejax.Direction(W[0], W[0, 0, 0])
STYLES, KEYS = flamejax.StyleManifold(EDITS, EDIT, W), np.arange(8, dtype=np.uint32).reshape(4, 2)
CODE, DRAWINGS = advaejax.Code(sample_normal(4, 1), sample_normal(4, 2)), IMAGES[..., :1]
VGG, VGG_IMAGES = (
    jax.tree.map(lambda x: sample_normal(*x.shape), make_vgg_shapes((2,) * 5)),
    sample_normal(4, 16, 16, 3),
)

# Each value is a function, followed by the arguments whose first axis is sharded.
CASES = {
    "map_latents": (
        lambda z, y: flamejax.map_latents(GENERATOR, z, label=y),
        W[:, 0],
        np.arange(4) % 2,
    ),
    "synthesize": (partial(flamejax.synthesize, GENERATOR), W, KEYS),
    "to_stylespace": (partial(flamejax.to_stylespace, GENERATOR), W),
    "feature_maps": (lambda w: flamejax.feature_maps(GENERATOR, w, 1), W),
    "gradient": (jax.jit(jax.grad(lambda w: flamejax.synthesize(GENERATOR, w).sum())), W),
    "vmap": (jax.vmap(partial(flamejax.synthesize, GENERATOR)), W),
    "encode": (partial(flamejax.encode, ENCODER), IMAGES, DRAWINGS > 0),
    "encode_for": (partial(flamejax.encode_for, GENERATOR, ENCODER), IMAGES),
    "discriminate": (partial(flamejax.discriminate, DISCRIMINATOR), IMAGES),
    "invert": (lambda *arguments: flamejax.invert(GENERATOR, *arguments, 1), IMAGES, W),
    "tune": (
        lambda *arguments: flamejax.tune(GENERATOR, *arguments, 1).params["synthesis"]["const"],
        IMAGES,
        W,
    ),
    "estimate_direction": (flamejax.estimate_direction, W, W[::-1]),
    "many directions": (flamejax.estimate_direction, *PAIRS),
    "choose_pairs": (flamejax.choose_pairs, W, sample_normal(4, 4, 6, seed=1)),
    "agreement": (partial(flamejax.agreement, EDIT), W, W[::-1]),
    "apply_direction": (flamejax.apply_direction, W, EDITS, np.arange(4.0)),
    "hold_fixed": (lambda edits: flamejax.hold_fixed(edits, EDIT), EDITS),
    "arithmetic": (lambda edits: (2 * edits - EDIT).take(slice(1, 3)), EDITS),
    "stack_directions": (lambda edits: flamejax.stack_directions([edits, edits]), EDITS),
    "from_offset": (flamejax.Direction.from_offset, W),
    "fit_style_manifold": (flamejax.fit_style_manifold, EDITS),
    "sample_styles": (lambda w: flamejax.sample_styles(KEYS[0], STYLES.replace(tangents=w), 3), W),
    "interpolate_styles": (lambda edits: flamejax.interpolate_styles(edits, EDIT, 0.3), EDITS),
    "vae encode": (partial(advaejax.encode, VAE), IMAGES),
    "classify": (partial(advaejax.classify, VAE), IMAGES),
    "encode_drawing": (partial(advaejax.encode_drawing, VAE), DRAWINGS),
    "decode": (partial(advaejax.decode, VAE), CODE, DRAWINGS),
    "set_attributes": (lambda code: advaejax.set_attributes(VAE, code, smiling=1), CODE),
    "loss": (lambda k, *batch: advaejax.loss(k, VAE, *batch), KEYS, IMAGES, CODE[0], DRAWINGS),
    "parse": (
        partial(flamejax.parse, init_random_weights(init_parser, networks.ParserConfig((4,)))),
        IMAGES,
    ),
    "lpips": (partial(metrics.lpips, VGG), VGG_IMAGES, VGG_IMAGES[::-1]),
    "features": (partial(metrics.extract_vgg_features, VGG), VGG_IMAGES),
    "classifier": (
        partial(metrics.classify, metrics.AttributeClassifier(tuple("abcd"), ENCODER)),
        IMAGES,
    ),
    "line_drawing": (advaejax.line_drawing, IMAGES),
}


def shard_arguments(axis_type, arguments):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(axis_type,))
    return jax.device_put(arguments, NamedSharding(mesh, PartitionSpec("data")))


def main(axis_type, *names):
    """Compare the cases `names`, or all, on sharded and unsharded arguments."""
    for name in names or CASES:
        function, *arguments = CASES[name]
        result = function(*shard_arguments(AxisType[axis_type], arguments))
        actual, expected = map(jax.tree.leaves, (result, function(*arguments)))
        assert expected, name
        for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
            np.testing.assert_allclose(actual_leaf, expected_leaf, 1e-3, 1e-3, False, name)
        if name in ("synthesize", "apply_direction"):
            assert len(result.addressable_shards[0].data) == len(result) // 2, name


if __name__ == "__main__":
    main(*sys.argv[1:])
