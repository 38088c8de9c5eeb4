"""SigLIP (Zhai et al. 2023): two transformers that embed images and texts in one space.

Module names match the published weights, so loading them needs little more than a transpose.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from flamejax.networks.layers import Params, apply_module
from flamejax.networks.sharding import on_any_mesh
from flamejax.networks.summary import summarize_network


@dataclasses.dataclass(frozen=True)
class SigLIPConfig:
    """The defaults are those of siglip-base-patch16-224."""

    width: int = 768
    depth: int = 12
    heads: int = 12
    size: int = 224
    patch: int = 16
    vocabulary: int = 32_000
    length: int = 64
    """Every text is padded to this many tokens."""


class SigLIP(struct.PyTreeNode):
    """Both towers with their weights."""

    config: SigLIPConfig = struct.field(pytree_node=False)
    params: Params

    __repr__ = summarize_network


def _make_layer_norm(name: str) -> nn.Module:
    return nn.LayerNorm(1e-6, use_fast_variance=False, name=name)


class _Attention(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, queries: jax.Array, x: jax.Array) -> jax.Array:
        def project_heads(name: str, x: jax.Array) -> jax.Array:
            return nn.Dense(x.shape[-1], name=name)(x).reshape(*x.shape[:2], self.heads, -1)

        attended = jax.nn.dot_product_attention(
            project_heads("q_proj", queries), project_heads("k_proj", x), project_heads("v_proj", x)
        )
        return nn.Dense(x.shape[-1], name="out_proj")(attended.reshape(queries.shape))


class _MLP(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        hidden = nn.gelu(nn.Dense(4 * x.shape[-1], name="fc1")(x), approximate=True)
        return nn.Dense(x.shape[-1], name="fc2")(hidden)


class _Layer(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        normalized = _make_layer_norm("layer_norm1")(x)
        x += _Attention(self.heads, name="self_attn")(normalized, normalized)
        return x + _MLP(name="mlp")(_make_layer_norm("layer_norm2")(x))


class _Transformer(nn.Module):
    config: SigLIPConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x += self.param("positions", nn.initializers.normal(), x.shape[1:])[None]
        for index in range(self.config.depth):
            x = _Layer(self.config.heads, name=f"layer{index}")(x)
        return _make_layer_norm("norm")(x)


class _ImageTower(nn.Module):
    config: SigLIPConfig

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        config, count = self.config, self.config.size // self.config.patch
        patches = images.reshape(-1, count, config.patch, count, config.patch, 3).swapaxes(2, 3)
        x = nn.Dense(config.width, name="patches")(patches.reshape(len(images), count**2, -1))
        x = _Transformer(config, name="encoder")(x)
        probe = self.param("probe", nn.initializers.normal(), (1, 1, config.width))
        pooled = _Attention(config.heads, name="attention")(probe.repeat(len(x), 0), x)[:, 0]
        return pooled + _MLP(name="mlp")(_make_layer_norm("layernorm")(pooled))


class _TextTower(nn.Module):
    config: SigLIPConfig

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = nn.Embed(self.config.vocabulary, self.config.width, name="tokens")(tokens)
        x = _Transformer(self.config, name="encoder")(x)
        return nn.Dense(self.config.width, name="head")(x[:, -1])


def init_siglip(key: jax.Array, config: SigLIPConfig) -> SigLIP:
    """Initialize both towers with random weights."""
    image = _ImageTower(config).init(key, jnp.zeros((1, config.size, config.size, 3)))
    text = _TextTower(config).init(key, jnp.zeros((1, config.length), int))
    return SigLIP(config, {"vision_model": image["params"], "text_model": text["params"]})


@jax.jit
@on_any_mesh
def embed_images(siglip: SigLIP, images: ArrayLike) -> jax.Array:
    """Embed square images `(n, size, size, 3)` of any resolution as unit vectors `(n, width)`."""
    images, size = jnp.asarray(images), siglip.config.size
    images = jax.image.resize(images, (len(images), size, size, 3), "cubic")
    params = siglip.params["vision_model"]
    return _normalize_l2(apply_module(_ImageTower(siglip.config), params, images))


@jax.jit
@on_any_mesh
def embed_texts(siglip: SigLIP, tokens: ArrayLike) -> jax.Array:
    """Embed `tokens` `(n, length)` as unit vectors `(n, width)`."""
    params = siglip.params["text_model"]
    return _normalize_l2(apply_module(_TextTower(siglip.config), params, jnp.asarray(tokens)))


def _normalize_l2(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)
