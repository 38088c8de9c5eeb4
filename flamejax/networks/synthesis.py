"""StyleGAN2's synthesis network (Karras et al. 2020, figures 2d and 7b).

Convolution `i` reads row `i` of a W+ latent code. Each resolution has two, the first of which
upsamples, and then adds its RGB output to the image. At 4 px a learned constant replaces the first.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce

import chex
import jax
import jax.numpy as jnp
from flax import struct
from jax import lax

from flamejax.networks.convolution import conv, conv_up
from flamejax.networks.cpu.convolution import Kernel
from flamejax.networks.layers import Dense, Params, activate, apply_module, broadcast_channels
from flamejax.networks.resample import upsample

StyleSpaceCode = dict[str, jax.Array]
"""A point in StyleSpace (Wu et al. 2021): for each of "conv0", "conv1"... and "rgb0", "rgb1"...,
the `(..., channels)` that scale that layer's input."""


class ModulatedConv(struct.PyTreeNode):
    """Modulation, a 3x3 convolution, demodulation, noise, a bias and the activation.

    `s` scales the input and the demodulation scales the output, so that a batch shares one kernel.
    This is equivalent to the paper's per-image kernels (equations 1 to 3).
    """

    kernel: Kernel
    energy: jax.Array
    """`(inputs, outputs)`: the sum of the squares of the kernel's taps."""
    bias: jax.Array
    noise_strength: jax.Array
    up: bool = struct.field(pytree_node=False)
    clamp: float | None = struct.field(pytree_node=False)

    def __call__(
        self, x: jax.Array, s: jax.Array, noise: jax.Array, convolve: Callable | None = None
    ) -> jax.Array:
        chex.assert_rank([x, s, noise], [4, 2, 3])
        convolve = convolve or (conv_up if self.up else conv)
        s = s / math.sqrt(9 * x.shape[-1])  # The equalized learning rate.
        demodulation = lax.rsqrt(s**2 @ self.energy + 1e-8)
        y = convolve((x * s[:, None, None]).astype(x.dtype), self.kernel)
        return self._postprocess_conv(y, demodulation, noise)

    @partial(jax.checkpoint, prevent_cse=False)  # Recomputing this is cheaper than storing it.
    def _postprocess_conv(
        self, y: jax.Array, demodulation: jax.Array, noise: jax.Array
    ) -> jax.Array:
        z = y * demodulation[:, None, None] + noise[..., None] * self.noise_strength
        z = activate(z + broadcast_channels(self.bias, z))
        return _clamp_values(z, self.clamp).astype(y.dtype)


class ToRGB(struct.PyTreeNode):
    """A modulated 1x1 convolution, without demodulation."""

    kernel: jax.Array
    bias: jax.Array
    clamp: float | None = struct.field(pytree_node=False)

    def __call__(self, x: jax.Array, s: jax.Array) -> jax.Array:
        kernels = (s[:, :, None] * self.kernel[None] / math.sqrt(x.shape[-1])).astype(x.dtype)
        y = jnp.einsum("nhwi,nio->nhwo", x, kernels, preferred_element_type=s.dtype)
        return _clamp_values(y + broadcast_channels(self.bias, y), self.clamp)


class Synthesis(struct.PyTreeNode):
    """The network, ready to run on a batch."""

    const: jax.Array
    convs: list[ModulatedConv]
    to_rgbs: list[ToRGB]
    affines: Params
    """For each layer's name, the dense layer that maps a row of a W+ latent code to its `s`."""

    @classmethod
    def from_params(cls, params: Params, clamp: float | None) -> "Synthesis":
        convs, to_rgbs, affines = [], [], {}
        for name, row in _iterate_layers(len(params) // 3):
            layer = params[name]
            taps, bias, affines[name] = layer["kernel"], layer["bias"], layer["style"]
            if name.startswith("rgb"):
                to_rgbs.append(ToRGB(taps, bias, clamp))
            else:
                energy = reduce(jnp.add, (tap**2 for kernel_row in taps for tap in kernel_row))
                strength, up = layer["noise_strength"], row % 2 == 1
                convs.append(ModulatedConv(Kernel(taps), energy, bias, strength, up, clamp))
        return cls(params["const"], convs, to_rgbs, affines)

    def to_stylespace(self, w: jax.Array) -> StyleSpaceCode:
        return {
            name: apply_module(
                Dense(len(self.affines[name]["bias"])), self.affines[name], w[..., row, :]
            )
            for name, row in _iterate_layers(len(self.to_rgbs))
        }

    def __call__(
        self,
        s: StyleSpaceCode,
        noise: Sequence[jax.Array],
        replacements: Mapping[int, jax.Array],
        dtype: jax.typing.DTypeLike,
    ) -> tuple[jax.Array, list[jax.Array]]:
        """Return the images and each convolution's feature maps, which `replacements` overrides."""
        x, image, features = self.const[None].astype(dtype), None, []
        for index, layer in enumerate(self.convs):
            x = layer(x, s[f"conv{index}"], noise[index])
            x = replacements.get(index, x).astype(dtype)
            features.append(x)
            if not layer.up:
                rgb = self.to_rgbs[index // 2](x, s[f"rgb{index // 2}"])
                image = rgb if image is None else upsample(image) + rgb
        assert image is not None
        return image, features


def init_synthesis(key: jax.Array, widths: Sequence[int], dim: int, channels: int) -> Params:
    """Initialize random weights for feature maps of `widths` channels, from 4 px upwards."""
    keys = iter(jax.random.split(key, 6 * len(widths)))
    params: Params = {"const": jax.random.normal(next(keys), (4, 4, widths[0]))}
    for name, row in _iterate_layers(len(widths)):
        in_channels, is_rgb = widths[row // 2], name.startswith("rgb")
        shape = (in_channels, channels) if is_rgb else (3, 3, in_channels, widths[(row + 1) // 2])
        params[name] = {
            "kernel": jax.random.normal(next(keys), shape),
            "bias": jnp.zeros(shape[-1]),
            "style": Dense(in_channels, initial_bias=1).init(next(keys), jnp.zeros(dim))["params"],
            **({} if is_rgb else {"noise_strength": jnp.zeros(())}),
        }
    return params


def _iterate_layers(level_count: int) -> Iterator[tuple[str, int]]:
    """Yield each layer's name, and the row of a W+ latent code that it reads."""
    yield from ((f"conv{row}", row) for row in range(2 * level_count - 1))
    yield from ((f"rgb{level}", 2 * level + 1) for level in range(level_count))


def _clamp_values(x: jax.Array, limit: float | None) -> jax.Array:
    return x if limit is None else jnp.clip(x, -limit, limit)
