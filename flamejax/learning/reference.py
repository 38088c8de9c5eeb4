"""Learn the direction that gives one face a reference image's attribute."""

import numpy as np
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.latent.directions import Direction
from flamejax.learning.directions import learn_from_pairs
from flamejax.learning.pairs.reference import ReferenceImage, make_reference_pair
from flamejax.model import Model
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types

_SMALL_RESOLUTION = 128  # A generator up to this resolution also sets colors in early layers.


@check_types
def learn_from_example(
    model: Model, example: ReferenceImage, face: ArrayLike, parser: Parser | None = None
) -> Direction:
    """Learn an edit for one face from a reference image.

    Args:
        model: A face model.
        example: From `read_example`.
        face: The aligned face that is to be edited, `(size, size, 3)` in [-1, 1].
        parser: Segments the face. By default, the bundled one.

    Returns:
        The direction. It is zero if the transfer changes no pixel, as for hair on a bald head.

    Raises:
        InputError: If the domain of `model` is not "faces".
    """
    if model.domain != "faces":
        raise InputError("An example's parts are those of a face, and this is no face model.")
    config, pair = model.generator.config, make_reference_pair(example, face, parser)
    if np.allclose(*pair, atol=1 / 255):
        return Direction.from_offset(np.zeros(config.code_shape, np.float32))
    layer_count = config.code_shape[0]
    first_layer = layer_count // (4 if config.size <= _SMALL_RESOLUTION else 2)
    layers = range(first_layer, layer_count) if example.spec.color_only else None
    direction = learn_from_pairs(model, [pair], layers=layers, localize=0, parser=parser).direction
    return direction.replace(region=example.region)
