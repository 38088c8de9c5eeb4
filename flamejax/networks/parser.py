"""A small U-Net for semantic segmentation of aligned faces."""

import dataclasses
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from flamejax.networks.checks import require_images
from flamejax.networks.layers import Conv, Params, apply_module
from flamejax.networks.resample import depth_to_space, resize_area, space_to_depth
from flamejax.networks.sharding import map_batch_axes, on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.typechecks import check_types

PARTS = (
    "background",
    "forehead",
    "cheeks",
    "jaw",
    "nose",
    "eyes",
    "brows",
    "glasses",
    "mouth",
    "lips",
    "ears",
    "hair",
    "hat",
    "neck",
    "clothes",
)
"""The segmentation classes. Stored regions use this order, so it must not change."""


@dataclasses.dataclass(frozen=True)
class ParserConfig:
    """A parser's architecture."""

    widths: tuple[int, ...] = (128, 96, 80, 48, 24)
    """Channels at 4 px, 8 px and so on, up to half the image resolution."""

    @property
    def size(self) -> int:
        return 4 << len(self.widths)


class Parser(struct.PyTreeNode):
    """A face parser with its weights."""

    config: ParserConfig = struct.field(pytree_node=False)
    params: Params

    __repr__ = summarize_network


class _Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.RMSNorm(1e-4, use_scale=False)(x)
        return nn.relu(x + Conv(x.shape[-1], name="conv")(nn.relu(x)))


class _UNet(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = space_to_depth(images)
        # Each class has a nearly fixed position in an aligned face, so append the coordinates.
        coordinates = jnp.stack(jnp.meshgrid(*(jnp.linspace(-1, 1, n) for n in x.shape[1:3])), -1)
        x = jnp.concatenate([x, jnp.broadcast_to(coordinates, (*x.shape[:3], 2))], -1)
        skips = [nn.relu(Conv(self.widths[-1], name="stem")(x))]
        for level, width in reversed(list(enumerate(self.widths[:-1]))):
            x = Conv(width, 1, name=f"down{level}")(space_to_depth(skips[-1]))
            skips.append(_Block(name=f"encoder{level}")(x))
        x = _Block(name="middle")(skips.pop())
        for level, width in enumerate(self.widths[1:], 1):
            x = depth_to_space(Conv(4 * width, 1, name=f"up{level}")(x)) + skips.pop()
            x = _Block(name=f"decoder{level}")(x)
        return depth_to_space(Conv(4 * len(PARTS), 1, name="head")(x))


@partial(jax.jit, static_argnames="config")
def init_parser(key: jax.Array, config: ParserConfig) -> Parser:
    """Initialize a parser with random weights, for training."""
    images = jnp.zeros((1, config.size, config.size, 3))
    return Parser(config, _UNet(config.widths).init(key, images)["params"])


def compute_class_logits(parser: Parser, images: jax.Array) -> jax.Array:
    """Compute logits `(n, size, size, classes)` for a batch of images of any resolution."""
    size = parser.config.size
    images = resize_area(jnp.clip(images, -1, 1), size, size)
    return apply_module(_UNet(parser.config.widths), parser.params, images)


@check_types
def parse(parser: Parser, images: ArrayLike) -> jax.Array:
    """Segment aligned faces into the classes of `PARTS`.

    Args:
        parser: Usually `flamejax.load_parser()`.
        images: Faces `(..., size, size, 3)` of any resolution, aligned as in FFHQ.

    Returns:
        Class probabilities at the parser's resolution: `(..., 128, 128, classes)` by default.

    Raises:
        InputError: If `images` are not RGB floats.
    """
    return _parse_faces(parser, require_images("images", images))


@jax.jit
@on_any_mesh
def _parse_faces(parser: Parser, images: jax.Array) -> jax.Array:
    logits = map_batch_axes(partial(compute_class_logits, parser), images.shape[:-3], images)
    return jax.nn.softmax(logits)
