"""StyleGAN2's mapping network, from Z to W."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from flamejax.networks.layers import Dense, activate


class MappingNetwork(nn.Module):
    """Maps standard normal vectors, with class labels if conditional, to W latent codes."""

    widths: tuple[int, ...]
    classes: int
    label_dim: int

    @nn.compact
    def __call__(self, z: jax.Array, label: jax.Array | None) -> jax.Array:
        x = _normalize_rms(z)
        if label is not None:
            embedding = Dense(self.label_dim, name="embed")(jax.nn.one_hot(label, self.classes))
            x = jnp.concatenate([x, _normalize_rms(embedding)], -1)
        for index, width in enumerate(self.widths):
            x = activate(Dense(width, learning_rate=0.01, name=f"dense{index}")(x))
        return x


def _normalize_rms(x: jax.Array) -> jax.Array:
    return x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-8)
