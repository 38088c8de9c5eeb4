"""Encoders as frozen pytrees, and the pure functions that run them."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from flamejax.errors import InputError
from flamejax.networks.checks import require_images, require_mask
from flamejax.networks.cpu.dispatch import map_chunks_on_cpu
from flamejax.networks.layers import Params, apply_module
from flamejax.networks.pyramid import Pyramid, PyramidConfig
from flamejax.networks.resnet import ResNet, ResNetConfig
from flamejax.networks.sharding import map_batch_axes, on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.typechecks import check_types

EncoderConfig = ResNetConfig | PyramidConfig


class Encoder(struct.PyTreeNode):
    """An encoder's weights, with its architecture as static data."""

    config: EncoderConfig = struct.field(pytree_node=False)
    params: Params

    __repr__ = summarize_network


def get_iteration_count(config: EncoderConfig) -> int:
    """Return a ReStyle encoder's number of refinement iterations, or 0 for a one-pass encoder."""
    return config.iterations if isinstance(config, PyramidConfig) else 0


def _build_module(config: EncoderConfig) -> nn.Module:
    return ResNet(config) if isinstance(config, ResNetConfig) else Pyramid(config)


@check_types
@partial(jax.jit, static_argnames="config")
def init_encoder(key: jax.Array, config: EncoderConfig) -> Encoder:
    """Initialize an encoder for training.

    Args:
        key: A random key.
        config: The architecture.

    Returns:
        An encoder with random weights.
    """
    images = jnp.zeros((1, config.size, config.size, 6 if get_iteration_count(config) else 3))
    return Encoder(config, _build_module(config).init(key, images, images[..., :1])["params"])


@check_types
def encode(
    encoder: Encoder, images: jax.typing.ArrayLike, mask: jax.typing.ArrayLike | None = None
) -> jax.Array:
    """Encode aligned square images as W+ latent codes.

    Args:
        encoder: The encoder.
        images: Floats in [-1, 1], `(..., size, size, 3)` at any resolution, aligned like the
            generator's output.
        mask: `(..., size, size, 1)`: 1 where the image is visible, 0 where it is to be ignored.

    Returns:
        Latent codes `(..., layers, dim)`.

    Raises:
        InputError: If `images` are not RGB floats, `mask` has an invalid shape or range, or
            `encoder` is a ReStyle encoder, which requires `encode_for`.
    """
    if get_iteration_count(encoder.config) and jnp.shape(images)[-1:] != (6,):
        raise InputError("A ReStyle encoder needs its generator: call flamejax.encode_for.")
    images = require_images("images", images, 6 if get_iteration_count(encoder.config) else 3)
    return _encode_images(encoder, images, require_mask(mask, images))


@jax.jit
@on_any_mesh
def _encode_images(encoder: Encoder, images: jax.Array, mask: jax.Array) -> jax.Array:
    def encode_batch(*batch: jax.Array) -> jax.Array:
        chunk_size = 1 if isinstance(encoder.config, PyramidConfig) else len(batch[0])
        floats = (x.astype(jnp.float32) for x in batch)
        network = partial(apply_module, _build_module(encoder.config))
        return map_chunks_on_cpu(network, chunk_size, encoder.params, *floats)

    mask = jnp.broadcast_to(mask, (*images.shape[:-1], 1))
    return map_batch_axes(encode_batch, images.shape[:-3], images, mask)
