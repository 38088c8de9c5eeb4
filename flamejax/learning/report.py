"""An image grid that shows how well an edit was learnt."""

import numpy as np
from PIL import Image

from flamejax.batching import choose_batch_size, map_batches, split_batches
from flamejax.imaging.grid import make_image_grid
from flamejax.imaging.photos import to_image
from flamejax.learning.directions import DirectionEstimate
from flamejax.model import Model
from flamejax.networks.generator import synthesize
from flamejax.typechecks import check_types

_MAX_ROWS = 12
_CAPTIONS = ("without", "with", "without, inverted", "with, inverted", "without + edit")


@check_types
def report(model: Model, learnt: DirectionEstimate) -> Image.Image:
    """Render the best pairs, their reconstructions, and the direction's effect.

    Args:
        model: The model that learnt the edit.
        learnt: From `learn_from_pairs` or `learn_styles`.

    Returns:
        An image grid with a row for each of up to 12 pairs.
    """
    pairs = learnt.pairs[:_MAX_ROWS]
    w_positive, w_negative = pairs.latents
    offset = np.asarray(learnt.direction.offset)
    w_edited = w_negative + (offset if offset.ndim == 2 else offset[:_MAX_ROWS])
    w = np.concatenate(np.stack([w_negative, w_positive, w_edited], 1))
    batch_size = choose_batch_size(model.generator.config.size, len(w))
    rendered = split_batches(map_batches(synthesize, model.generator, batch_size)(w), 3)
    rows = [
        [to_image(image) for image in (negative, positive, *images)]
        for positive, negative, images in zip(*pairs.images, rendered, strict=True)
    ]
    return make_image_grid(rows, _CAPTIONS)
