"""Double a trained model's resolution, with an initialization that preserves its outputs."""

import dataclasses
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.errors import require_between
from flamejax.latent.directions import Direction
from flamejax.latent.styles import fit_style_manifold
from flamejax.model import Model
from flamejax.networks.discriminator import Discriminator, init_discriminator
from flamejax.networks.generator import Generator, init_generator
from flamejax.typechecks import check_types

_ACTIVATION_GAIN = 1.2 * math.sqrt(2)  # activate(x) - activate(-x) is this times x.
_log = logging.getLogger(__name__)


@check_types
def grow_model(
    key: jax.Array, model: Model, width: int, discriminator_width: int | None = None
) -> Model:
    """Add a block to the generator and to the discriminator, for training at twice the resolution.

    Args:
        key: The random key for the new weights.
        model: The model.
        width: The generator's channels at the new resolution.
        discriminator_width: The discriminator's. By default, its last width is scaled by the same
            ratio as the generator's.

    Returns:
        A model whose generator renders the previous image, upsampled, and whose discriminator
        returns the previous logit for the downsampled image. Latent codes gain two layers, which
        edits do not change and the encoder cannot predict, so the encoder is dropped.

    Raises:
        InputError: If a width is above 4096, `width` is below 1, or `discriminator_width` is below
            twice the image channels.
    """
    require_between(1, 4096, width=width)
    generator_key, discriminator_key = jax.random.split(key)
    if discriminator := model.discriminator:
        min_width = 2 * discriminator.config.channels
        if discriminator_width is None:
            last_width = model.generator.config.widths[-1]
            scaled_width = discriminator.config.widths[-1] * width // last_width
            discriminator_width = max(scaled_width, min_width)
        require_between(min_width, 4096, discriminator_widths=discriminator_width)
        discriminator = _grow_discriminator(discriminator_key, discriminator, discriminator_width)
    if model.encoder:
        _log.warning("The encoder is dropped, because a grown generator has more latent layers.")
    return model.replace(
        generator=_grow_generator(generator_key, model.generator, width),
        discriminator=discriminator,
        encoder=None,
        directions={name: _pad_direction(x) for name, x in model.directions.items()},
        styles={
            name: fit_style_manifold(_pad_direction(x.styles)) for name, x in model.styles.items()
        },
    )


def _pad_direction(direction: Direction) -> Direction:
    zeros = jnp.zeros_like(direction.vector[..., :2, :])
    return direction.replace(vector=jnp.concatenate([direction.vector, zeros], -2))


def _grow_generator(key: jax.Array, old: Generator, width: int) -> Generator:
    """Add a block whose RGB output, which is added to the upsampled image, is initially zero."""
    new = init_generator(key, dataclasses.replace(old.config, widths=(*old.config.widths, width)))
    synthesis = new.params["synthesis"] | old.params["synthesis"]
    to_rgb = synthesis[f"rgb{len(old.config.widths)}"]
    to_rgb["kernel"] = jnp.zeros_like(to_rgb["kernel"])
    noise = [*old.noise, *new.noise[len(old.noise) :]]
    return new.replace(params=old.params | {"synthesis": synthesis}, noise=noise, w_mean=old.w_mean)


def _grow_discriminator(key: jax.Array, old: Discriminator, width: int) -> Discriminator:
    """Add a block that downsamples the image and applies the old input layer in its last conv.

    The first channels hold a positive and a negative copy of the image, whose difference is linear
    despite the activations. The other channels are random, and their outgoing weights are zero.
    """
    config, level = old.config, len(old.config.widths)
    new = init_discriminator(key, dataclasses.replace(config, widths=(*config.widths, width)))
    params, old_input = jax.tree.map(np.array, (new.params, old.params[f"rgb{level - 1}"]))
    block = params[f"block{level}"]
    split_signs = np.hstack([np.eye(config.channels), -np.eye(config.channels)])
    merge_signs = split_signs.T / _ACTIVATION_GAIN

    def set_center_tap(kernel: np.ndarray, matrix: np.ndarray) -> None:
        """Set `kernel` so that its first outputs are its first inputs times `matrix`."""
        center, (input_count, output_count) = len(kernel) // 2, matrix.shape
        kernel[..., :output_count] = 0
        fan_in = kernel[..., 0].size
        kernel[center, center, :input_count, :output_count] = matrix * math.sqrt(fan_in)

    set_center_tap(params[f"rgb{level}"]["kernel"], split_signs)
    set_center_tap(block["conv0"]["kernel"], merge_signs @ split_signs)
    # A block divides its sum by sqrt(2).
    old_matrix = old_input["kernel"][0, 0] / math.sqrt(config.channels)
    set_center_tap(block["conv1"]["kernel"], math.sqrt(2) * merge_signs @ old_matrix)
    block["conv1"]["bias"] = math.sqrt(2) * old_input["bias"]
    block["skip"]["kernel"][:] = 0
    return new.replace(params={name: old.params.get(name, x) for name, x in params.items()})
