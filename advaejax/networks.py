"""The convolutional backbone that encodes photos and drawings, and the decoder.

Resolution changes by moving 2x2 blocks into or out of the channels, so all the arithmetic is in
matrix products and 3x3 convolutions.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from flamejax.networks import Conv, depth_to_space, space_to_depth


def normalize(x: jax.Array) -> jax.Array:
    """Scale each pixel's channels to a mean square of 1."""
    return x * jax.lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-4)


class Trunk(nn.Module):
    """Maps images to vectors of length `outputs`, and to feature maps from 4 px upwards."""

    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        maps = [nn.relu(Conv(self.widths[-1], name="stem")(space_to_depth(images)))]
        for level, width in reversed(list(enumerate(self.widths[:-1]))):
            x = normalize(Conv(width, 1, name=f"down{level}")(space_to_depth(maps[0])))
            maps.insert(0, nn.relu(x + Conv(width, name=f"conv{level}")(nn.relu(x))))
        head = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros, name="head")
        return head(normalize(maps[0]).reshape(len(images), -1) / 8), maps


class Decoder(nn.Module):
    """Maps latent codes to images. A drawing's feature maps are concatenated at each resolution."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, latents: jax.Array, drawing_maps: Sequence[jax.Array]) -> jax.Array:
        hidden = nn.silu(nn.Dense(self.widths[0], name="hidden")(latents))
        latents = jnp.concatenate([latents, hidden], -1)
        x = nn.Dense(16 * self.widths[0], name="start")(latents).reshape(len(latents), 4, 4, -1)
        for level, width in enumerate(self.widths):
            if level:
                x = depth_to_space(Conv(4 * width, 1, name=f"up{level}")(x))
            if drawing_maps:
                x = jnp.concatenate([x, drawing_maps[level]], -1)
                x = Conv(width, 1, name=f"join{level}")(x)
            film = nn.Dense(2 * width, kernel_init=nn.initializers.zeros, name=f"film{level}")
            scale, shift = jnp.split(film(latents)[:, None, None], 2, -1)
            x = normalize(x) * (1 + scale) + shift
            x = nn.relu(x + Conv(width, name=f"conv{level}")(nn.relu(x)))
        return depth_to_space(Conv(12, name="rgb")(x)) / 8
