"""VGG16's features, and the LPIPS distance on them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from flamejax.networks.convolution import conv
from flamejax.networks.layers import broadcast_channels
from flamejax.networks.resample import resize_area
from flamejax.networks.resnet import IMAGENET_MEAN, IMAGENET_STD
from flamejax.networks.sharding import on_any_mesh
from flamejax.networks.summary import summarize_network
from flamejax.typechecks import check_types

VGG_DEPTHS = (2, 2, 3, 3, 3)
_MIN_RESOLUTION = 16  # Smaller images are upscaled, or the last stage would have no pixels.


class VGG(struct.PyTreeNode):
    """VGG16's thirteen convolutions, and LPIPS's weight for each channel of its five stages."""

    kernels: list[jax.Array]
    biases: list[jax.Array]
    heads: list[jax.Array]

    __repr__ = summarize_network


def _extract_stages(vgg: VGG, images: ArrayLike) -> list[jax.Array]:
    x = jnp.asarray(images)
    x = resize_area(x, *(max(side, _MIN_RESOLUTION) for side in x.shape[1:3]))
    mean, std = (
        broadcast_channels(jnp.array(values), x) for values in (IMAGENET_MEAN, IMAGENET_STD)
    )
    x = (x / 2 + 0.5 - mean) / std
    layers = zip(vgg.kernels, vgg.biases, strict=True)
    stages: list[jax.Array] = []
    for depth in VGG_DEPTHS:
        if stages:
            n, height, width, channels = x.shape
            x = x[:, : height // 2 * 2, : width // 2 * 2]
            x = x.reshape(n, height // 2, 2, width // 2, 2, channels).max((2, 4))
        for _ in range(depth):
            kernel, bias = next(layers)
            x = jax.nn.relu(conv(x, kernel) + broadcast_channels(bias, x))
        stages.append(x)
    return stages


@check_types
@jax.jit
@on_any_mesh
def lpips(vgg: VGG, images: ArrayLike, targets: ArrayLike) -> jax.Array:
    """Compute the LPIPS distance (Zhang et al. 2018) between each image and its target.

    Args:
        vgg: From `load_vgg`.
        images: Floats in [-1, 1], `(n, height, width, 3)`.
        targets: Images of the same shape.

    Returns:
        Distances `(n,)`.
    """

    def normalize(x: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt(jnp.sum(x**2, -1, keepdims=True) + 1e-20)

    features = _extract_stages(vgg, images), _extract_stages(vgg, targets)
    stages = zip(*features, vgg.heads, strict=True)
    terms = [((normalize(a) - normalize(b)) ** 2 @ head).mean((1, 2)) for a, b, head in stages]
    return jnp.stack(terms).sum(0)


@check_types
@jax.jit
@on_any_mesh
def extract_vgg_features(vgg: VGG, images: ArrayLike) -> jax.Array:
    """Extract the last convolution's activations, averaged over all positions.

    Args:
        vgg: From `load_vgg`.
        images: `(n, height, width, 3)`. They are clipped to [-1, 1] and downscaled to at most
            256 px per side.

    Returns:
        Features `(n, 512)`.
    """
    images = jnp.clip(images, -1, 1)
    height, width = (min(side, 256) for side in images.shape[1:3])
    return _extract_stages(vgg, resize_area(images, height, width))[-1].mean((1, 2))


def make_vgg_shapes(widths: tuple[int, ...]) -> VGG:
    """Make a VGG of `ShapeDtypeStruct` leaves, with `widths` channels in its five stages."""

    def make_shape(*shape: int) -> Any:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    out_channels = np.repeat(widths, VGG_DEPTHS).tolist()
    kernels = [make_shape(3, 3, *x) for x in zip([3, *out_channels], out_channels, strict=False)]
    return VGG(kernels, [make_shape(n) for n in out_channels], [make_shape(n) for n in widths])
