"""Estimate an image's latent code with any kind of encoder, or without one."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.networks.checks import require_images, require_mask
from flamejax.networks.encoder import Encoder, encode, get_iteration_count
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.resample import resize_area
from flamejax.networks.sharding import on_any_mesh
from flamejax.typechecks import check_types


@check_types
def encode_for(
    generator: Generator, encoder: Encoder | None, images: ArrayLike, mask: ArrayLike | None = None
) -> jax.Array:
    """Encode aligned images as latent codes of `generator`.

    This generalizes `encode` to every model. A ReStyle encoder iteratively refines its latent codes
    from the generator's renderings.

    Args:
        generator: The generator.
        encoder: Its encoder. If `None`, every image gets the mean latent code.
        images: Aligned images `(..., size, size, 3)` in [-1, 1].
        mask: As for `encode`.

    Returns:
        W+ latent codes `(..., layers, dim)`.

    Raises:
        InputError: If `generator` is not RGB, `images` are not RGB floats, or `mask` has an invalid
            shape or range.
    """
    require_rgb(generator)
    images = require_images("images", images)
    return _estimate_latents(generator, encoder, images, require_mask(mask, images))


def require_rgb(generator: Generator) -> None:
    """Raise `InputError` for a grayscale or RGBA generator, which cannot reconstruct a photo."""
    if (channels := generator.config.channels) != 3:
        raise InputError(
            f"This model renders {channels}-channel images, so it cannot process photos, which are "
            "RGB. It can render and edit seeds and latent codes."
        )


@jax.jit
@on_any_mesh
def _estimate_latents(
    generator: Generator, encoder: Encoder | None, images: jax.Array, mask: jax.Array
) -> jax.Array:
    shape = (*images.shape[:-3], *generator.config.code_shape)
    if encoder is None:
        return jnp.broadcast_to(generator.w_mean, shape)
    if not get_iteration_count(encoder.config):
        return encode(encoder, images, mask)

    def resize_input(x: jax.Array) -> jax.Array:
        resolution = encoder.config.size
        x = resize_area(x.reshape(-1, *x.shape[-3:]), resolution, resolution)
        return x.reshape(*shape[:-2], *x.shape[1:])

    mask = jnp.broadcast_to(mask, (*images.shape[:-1], 1))
    visible, inverse_mask = resize_input(images * mask), resize_input(1.0 - mask)
    origin = jnp.broadcast_to(encoder.params["origin"], shape)

    def refine_latents(_: int, w: jax.Array) -> jax.Array:
        rendering = resize_input(synthesize(generator, w))
        target = visible + inverse_mask * rendering  # Masked pixels contribute no residual.
        return w + encode(encoder, jnp.concatenate([target, rendering], -1)) - origin

    return lax.fori_loop(0, get_iteration_count(encoder.config), refine_latents, origin)
