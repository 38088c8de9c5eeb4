"""The masked ResNet encoder of Chai, Wulff and Isola (2021), which the FLAME paper uses."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from flamejax.networks.layers import Affine, Conv, Dense, Params, apply_module
from flamejax.networks.resample import resize_area

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BOTTLENECK_RATE = 8.0  # The multiplier of its equalized learning rate.


@dataclasses.dataclass(frozen=True)
class ResNetConfig:
    """A masked encoder's architecture. The defaults are the official ResNet-34."""

    code_shape: tuple[int, int] = (18, 512)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (3, 4, 6, 3)
    size: int = 256
    """Images are resized to this resolution before the first convolution."""

    @property
    def feature_count(self) -> int:
        """The number of pooled features that the head reads."""
        return self.widths[-1]


@dataclasses.dataclass(frozen=True)
class SpatialResNetConfig(ResNetConfig):
    """A masked encoder whose head reads a coarse grid of features, through a linear bottleneck.

    Global pooling discards where a pretrained feature lies, which takes long training to recover.
    """

    grid: int = 4
    """The last feature map is averaged down to this resolution."""
    rank: int = 384
    """The width of the bottleneck."""

    @property
    def feature_count(self) -> int:
        return self.grid**2 * self.widths[-1]


class BasicBlock(nn.Module):
    """ResNet-34's residual unit."""

    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = Conv(self.width, 3, self.stride, use_bias=False, name="conv1")(x)
        y = Conv(self.width, use_bias=False, name="conv2")(nn.relu(Affine(name="norm1")(y)))
        # A zero-initialized branch lets a deep network train without batch statistics.
        y = Affine(initial_scale=0, name="norm2")(y)
        if x.shape != y.shape:
            x = Conv(self.width, 1, self.stride, use_bias=False, name="skip")(x)
            x = Affine(name="skip_norm")(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Maps images and their masks to W+ latent codes."""

    config: ResNetConfig
    headless: bool = False
    """Return the feature maps of the stem and of each stage instead."""

    @nn.compact
    def __call__(self, images: jax.Array, mask: jax.Array) -> jax.Array | list[jax.Array]:
        config = self.config
        x = resize_area(jnp.concatenate([images * mask, mask], -1), config.size, config.size)
        x = Conv(config.widths[0], 7, 2, use_bias=False, name="stem")(x)
        maps = [nn.relu(Affine(name="stem_norm")(x))]
        x = _max_pool(maps[0])
        for stage, (width, depth) in enumerate(zip(config.widths, config.depths, strict=True)):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = BasicBlock(width, stride, name=f"block{stage}_{index}")(x)
            maps.append(x)
        if self.headless:
            return maps
        # The original pools after its 1x1 convolution. Pooling first is equivalent and cheaper.
        x = pool_features(config, x)
        if isinstance(config, SpatialResNetConfig):
            x = Dense(config.rank, BOTTLENECK_RATE, name="bottleneck")(x)
        layers, dim = config.code_shape
        head = nn.Dense(layers * dim, kernel_init=nn.initializers.zeros, name="head")
        return head(x).reshape(-1, layers, dim)


def extract_resnet_features(
    config: ResNetConfig, params: Params, images: jax.Array
) -> list[jax.Array]:
    """Return the feature maps of the stem and of each stage, for unmasked `images`."""
    return apply_module(ResNet(config, True), params, images, jnp.ones_like(images[..., :1]))


def pool_features(config: ResNetConfig, feature_map: jax.Array) -> jax.Array:
    """Average the last feature map down to `(n, config.feature_count)`."""
    if isinstance(config, SpatialResNetConfig):
        return resize_area(feature_map, config.grid, config.grid).reshape(len(feature_map), -1)
    return feature_map.mean((1, 2))


def _max_pool(x: jax.Array) -> jax.Array:
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
