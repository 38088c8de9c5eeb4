"""StyleGAN2's residual discriminator (Karras et al. 2020, figure 7c) as a frozen pytree."""

import dataclasses
import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from flamejax.errors import InputError
from flamejax.networks.checks import require_images
from flamejax.networks.layers import Conv, Dense, Params, activate, apply_module
from flamejax.networks.resample import blur, downsample
from flamejax.networks.sharding import on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.typechecks import check_types


@dataclasses.dataclass(frozen=True)
class DiscriminatorConfig:
    """A discriminator's architecture."""

    widths: tuple[int, ...]
    """Channels at 4 px, 8 px and so on, up to the image resolution."""
    official: bool = False
    """Blur and stride, and append the minibatch standard deviation as a channel, as NVIDIA does.

    The cheaper default averages 2x2 blocks, and adds that statistic after the last convolution.
    """
    group: int = 4
    """The maximum number of consecutive images that share a minibatch standard deviation."""
    channels: int = 3
    clamp: float | None = None

    @property
    def size(self) -> int:
        return 2 << len(self.widths)

    def get_group_size(self, count: int) -> int:
        """Return the largest group size, up to `group`, that divides a batch of `count` images."""
        return max(size for size in range(1, self.group + 1) if count % size == 0)


class Discriminator(struct.PyTreeNode):
    """A discriminator's weights, with its architecture as static data."""

    config: DiscriminatorConfig = struct.field(pytree_node=False)
    params: Params
    """Keyed by level, which is 0 at 4 px, so that adding a level renames no parameter."""

    __repr__ = summarize_network


class _Block(nn.Module):
    """A residual block that halves the resolution."""

    config: DiscriminatorConfig
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        config, conv = self.config, partial(Conv, equalised=True)
        y = _activate_clamped(conv(x.shape[-1], name="conv0")(x), config.clamp)
        if config.official:  # The first row and column only offset the padding that Conv adds.
            y = conv(self.width, stride=2, name="conv1")(_blur_padded(y, 3, 2))[:, 1:, 1:]
            x = _blur_padded(x, 1, 1)
        else:
            y, x = conv(self.width, name="conv1")(downsample(y)), downsample(x)
        skip = conv(self.width, 1, 2 if config.official else 1, use_bias=False, name="skip")(x)
        return (_activate_clamped(y, config.clamp) + skip) / math.sqrt(2)


class _Network(nn.Module):
    config: DiscriminatorConfig

    @nn.compact
    def __call__(self, images: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """Return the logits and each block's output."""
        config, widths = self.config, self.config.widths
        top = len(widths) - 1
        x = Conv(widths[top], 1, equalised=True, name=f"rgb{top}")(images)
        x, features = _activate_clamped(x, config.clamp), []
        for level in range(top, 0, -1):
            x = _Block(config, widths[level - 1], name=f"block{level}")(x)
            features.append(x)
        x = x.astype(jnp.float32)
        minibatch_std = _compute_minibatch_std(x, config.get_group_size(len(x)))[:, None]
        conv = Conv(widths[0], equalised=True, name="conv")
        if config.official:
            channel = jnp.broadcast_to(minibatch_std[:, None, None], (*x.shape[:3], 1))
            x = conv(jnp.concatenate([x, channel], -1))
        else:
            x = conv(x) + Dense(widths[0], name="spread")(minibatch_std)[:, None, None] / 3
        x = _activate_clamped(x, config.clamp).reshape(len(x), -1)
        return Dense(1, name="out")(activate(Dense(widths[0], name="dense")(x)))[:, 0], features


def _activate_clamped(x: jax.Array, clamp: float | None) -> jax.Array:
    return activate(x) if clamp is None else jnp.clip(activate(x), -clamp, clamp)


def _blur_padded(x: jax.Array, before: int, after: int) -> jax.Array:
    """Pad with zeros and apply the [1, 3, 3, 1] filter."""
    return blur(jnp.pad(x, ((0, 0), (before, after), (before, after), (0, 0)))) / 4


def _compute_minibatch_std(x: jax.Array, group_size: int) -> jax.Array:
    """Compute the feature standard deviation of each example's group, to expose mode collapse."""
    std = jnp.sqrt(x.reshape(len(x) // group_size, group_size, -1).var(1) + 1e-8).mean(1)
    return jnp.repeat(std, group_size)


@check_types
@partial(jax.jit, static_argnames="config")
def init_discriminator(key: jax.Array, config: DiscriminatorConfig) -> Discriminator:
    """Initialize a discriminator for training.

    Args:
        key: A random key.
        config: The architecture.

    Returns:
        A discriminator with random weights.
    """
    images = jnp.zeros((1, config.size, config.size, config.channels))
    return Discriminator(config, _Network(config).init(key, images)["params"])


@check_types
@partial(jax.jit, static_argnames="dtype")
@on_any_mesh
def discriminate(
    discriminator: Discriminator,
    images: jax.typing.ArrayLike,
    *,
    dtype: jax.typing.DTypeLike = jnp.float32,
) -> jax.Array:
    """Score images as real or generated.

    A logit depends on neighboring images: the batch is split into equal consecutive groups of at
    most `config.group`. NVIDIA's implementation groups every (n / group)th image instead.

    Args:
        discriminator: The discriminator.
        images: Floats `(n, size, size, channels)`, at the discriminator's resolution.
        dtype: The dtype of the activations.

    Returns:
        Logits `(n,)`. Positive means real.

    Raises:
        InputError: If `images` are not a batch of floats with the discriminator's shape.
    """
    return _apply_discriminator(discriminator, images, dtype)[0]


def extract_discriminator_features(
    discriminator: Discriminator, images: jax.Array, dtype: jax.typing.DTypeLike = jnp.float32
) -> list[jax.Array]:
    """Extract feature maps from half the resolution down to 4 px, independently for each image."""
    return _apply_discriminator(discriminator, images, dtype)[1]


def _apply_discriminator(
    discriminator: Discriminator, images: jax.typing.ArrayLike, dtype: jax.typing.DTypeLike
) -> tuple[jax.Array, list[jax.Array]]:
    config = discriminator.config
    images = require_images("images", images, config.channels)
    if images.shape[1:-1] != (config.size, config.size):
        expected = f"(n, {config.size}, {config.size}, {config.channels})"
        raise InputError(f"`images` must have shape {expected}, but has {images.shape}.")
    return apply_module(_Network(config), discriminator.params, images.astype(dtype))
