"""Small Flax layers that the networks share."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from flamejax.networks.convolution import conv
from flamejax.networks.resample import LAYOUT

Params = dict[str, Any]


def apply_module(module: nn.Module, params: Params, *inputs: Any) -> Any:
    """Apply a Flax module whose only variables are its parameters.

    Args:
        module: The module.
        params: Its "params" collection.
        *inputs: The arguments of its `__call__`.

    Returns:
        The module's output.
    """
    return module.apply({"params": params}, *inputs)


def activate(x: jax.Array) -> jax.Array:
    """Apply StyleGAN2's leaky ReLU, with the gain that preserves magnitude."""
    return x * jnp.where(x > 0, math.sqrt(2), 0.2 * math.sqrt(2)).astype(x.dtype)


def broadcast_channels(values: jax.typing.ArrayLike, reference: jax.Array) -> jax.Array:
    """Convert a per-channel vector to the rank and dtype of `reference`."""
    return lax.broadcast_to_rank(values, reference.ndim).astype(reference.dtype)


class Dense(nn.Module):
    """A linear layer with an equalized learning rate: weights are scaled when they are used."""

    features: int
    learning_rate: float = 1.0
    initial_bias: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.normal(1 / self.learning_rate), shape)
        bias = self.param("bias", nn.initializers.constant(self.initial_bias), shape[1:])
        y = (x / math.sqrt(shape[0])) @ kernel.astype(x.dtype)
        return (y + broadcast_channels(bias, y)) * self.learning_rate


class Conv(nn.Module):
    """A convolution padded as PyTorch's are, by `size // 2` on every side whatever the stride."""

    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = True
    equalised: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        init = nn.initializers.normal(1) if self.equalised else nn.initializers.he_normal()
        kernel = self.param("kernel", init, shape)
        if self.equalised:
            kernel = kernel / math.sqrt(math.prod(shape[:3]))
        kernel = kernel.astype(x.dtype)
        # A strided slice before this product would abort XLA's GPU compiler (jax 0.11.2).
        if (self.size, self.stride) == (1, 1):
            y = x @ kernel[0, 0]
        # Five of the nine taps read only padding.
        elif (self.size, self.stride, *x.shape[1:3]) == (3, 2, 2, 2):
            y = x.reshape(len(x), 1, 1, -1) @ lax.collapse(kernel[1:, 1:], 0, 3)
        elif (self.size, self.stride) == (3, 1):
            y = conv(x, kernel)
        else:
            padding = [(self.size // 2,) * 2] * 2
            y = lax.conv_general_dilated(x, kernel, (self.stride,) * 2, padding, None, None, LAYOUT)
        if self.use_bias:
            y += broadcast_channels(self.param("bias", nn.initializers.zeros, shape[3:]), y)
        return y


class Affine(nn.Module):
    """A scale and a shift per channel: what batch normalization reduces to at inference."""

    initial_scale: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.constant(self.initial_scale), x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return x * broadcast_channels(scale, x) + broadcast_channels(bias, x)
