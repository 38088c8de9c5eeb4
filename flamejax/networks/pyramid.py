"""The encoders of pSp (Richardson et al. 2021), e4e (Tov et al.) and ReStyle (Alaluf et al.)."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from flamejax.networks.layers import Affine, Conv, Dense, broadcast_channels
from flamejax.networks.resample import resize_area, resize_corners
from flamejax.networks.resnet import BasicBlock


@dataclasses.dataclass(frozen=True)
class PyramidConfig:
    """The architecture. The defaults are the official e4e for faces."""

    code_shape: tuple[int, int] = (18, 512)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (3, 4, 14, 3)
    offsets: bool = True
    """e4e predicts each later row as an offset from the first; pSp predicts it directly."""
    size: int = 256
    height: int = 256
    """How many of the `size` rows are input. The car encoder uses 192, without the letterbox."""
    backbone: Literal["ir_se", "resnet"] = "ir_se"
    laterals: bool = True
    """Later rows read finer feature maps. In ReStyle's simpler encoders, all read the last."""
    iterations: int = 0
    """ReStyle's number of refinement iterations. 0 for the other encoders."""


class _PReLU(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        slope = self.param("slope", nn.initializers.constant(0.25), x.shape[-1:])
        return jnp.where(x > 0, x, x * broadcast_channels(slope, x))


class _Block(nn.Module):
    """A residual unit with squeeze and excitation."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = Conv(self.width, use_bias=False, name="conv1")(Affine(name="norm1")(x))
        y = Conv(self.width, 3, self.stride, use_bias=False, name="conv2")(_PReLU(name="act")(y))
        y = Affine(name="norm2")(y)
        gate = y.mean((1, 2), keepdims=True)
        gate = nn.relu(Conv(self.width // 16, 1, use_bias=False, name="squeeze")(gate))
        gate = nn.sigmoid(Conv(self.width, 1, use_bias=False, name="excite")(gate))
        if x.shape[-1] == self.width:
            return x[:, :: self.stride, :: self.stride] + y * gate
        x = Conv(self.width, 1, self.stride, use_bias=False, name="skip")(x)
        return Affine(name="skip_norm")(x) + y * gate


class _Head(nn.Module):
    """Downsamples a feature map to one pixel, which becomes one row of the latent code."""

    dim: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for index in range(x.shape[2].bit_length() - 1):
            x = nn.leaky_relu(Conv(self.dim, 3, 2, name=f"conv{index}")(x), 0.01)
        return Dense(self.dim, name="dense")(x[:, 0, 0])


class Pyramid(nn.Module):
    """Maps images to W+ latent codes. The network has no mask input, so masked pixels become gray.

    ReStyle takes a rendering as three more channels, and returns `origin` plus a residual.
    """

    config: PyramidConfig

    @nn.compact
    def __call__(self, images: jax.Array, mask: jax.Array) -> jax.Array:
        config, is_resnet = self.config, self.config.backbone == "resnet"
        bar_height = (config.size - config.height) // 2
        x = resize_area(images * mask, config.size, config.size)
        x = x[:, bar_height : config.size - bar_height]
        kernel_size, stride = (7, 2) if is_resnet else (3, 1)
        x = Conv(config.widths[0], kernel_size, stride, use_bias=False, name="stem")(x)
        x = _PReLU(name="stem_act")(Affine(name="stem_norm")(x))
        block, stages = BasicBlock if is_resnet else _Block, []
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            for index in range(depth):
                # ResNet's stem is already strided.
                is_strided = index == 0 and (stage > 0 or not is_resnet)
                x = block(width, 2 if is_strided else 1, name=f"block{stage}_{index}")(x)
            stages.append(x)

        layers, dim = config.code_shape
        laterals = {3: ("lateral1", stages[-2]), 7: ("lateral2", stages[-3])}
        rows = []
        for row in range(layers):
            if config.laterals and row in laterals:
                name, finer = laterals[row]
                x = resize_corners(x, *finer.shape[1:3]) + Conv(x.shape[-1], 1, name=name)(finer)
            rows.append(_Head(dim, name=f"head{row}")(x))
        if config.offsets:
            rows[1:] = [rows[0] + offset for offset in rows[1:]]
        return jnp.stack(rows, 1) + self.param("origin", nn.initializers.zeros, (layers, dim))[None]
