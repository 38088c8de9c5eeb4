"""Set the attributes of photos."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from advaejax.changes import Changes, compute_bounds, decode_clipped, make_change_region
from advaejax.model import VAE, encode
from flamejax import InputError, Photo, load_parser
from flamejax.alignment import AlignmentOptions, map_photos, unwrap_result
from flamejax.compositing import Renderings
from flamejax.imaging import PhotoLike
from flamejax.typechecks import check_types


@check_types
def edit_photo(
    vae: VAE, photo: PhotoLike, values: Mapping[str, float], *, crop: bool = False, **framing: Any
) -> Image.Image:
    """Set attributes of the face in a photo.

    Args:
        vae: The model.
        photo: A path, a file object, a PIL image or a uint8 array.
        values: Such as `{"smiling": 2}`. -1 is absent, 1 is present, and 2 is pronounced.
        crop: Return the decoder's aligned image, without compositing it into the photo.
        **framing: `aligned` and `face`, as in `flamejax.alignment.AlignmentOptions`.

    Returns:
        The edited photo at its resolution, or the aligned image with `crop`.

    Raises:
        InputError: If `vae` is a drawing model, `values` is invalid, or the photo cannot be read or
            aligned.
    """
    renderings = unwrap_result(edit_photos(vae, [photo], [[values]], AlignmentOptions(**framing)))
    return renderings.crop(0) if crop else renderings.image(0)


@check_types
def edit_photos(
    vae: VAE,
    photos: Iterable[PhotoLike],
    steps: Sequence[Changes],
    framing: AlignmentOptions | None = None,
) -> Iterator[Renderings | InputError]:
    """Render each photo at each step.

    Args:
        vae: The model.
        photos: Paths, file objects, PIL images or uint8 arrays.
        steps: For each step, a list of changes: values by attribute name, or a replacement z_o.
        framing: How the photos are aligned.

    Returns:
        An iterator over each photo's renderings, or its `InputError` if it cannot be read or
        aligned.

    Raises:
        InputError: If `vae` is a drawing model, or a step has an unknown attribute or a value
            outside [-100, 100].
    """
    if vae.config.variant == "drawing":
        raise InputError(
            "This model reads drawings, not photos. Use sketch_photo or sketch_photos."
        )
    bounds = compute_bounds(vae, [[], *steps])
    regions = [[make_change_region(step)] for step in steps]

    def render_steps(photo: Photo) -> Renderings:
        _, boxes, faces, _ = (framing or AlignmentOptions()).align(photo, "faces", vae.config.size)
        before, *after = np.stack([decode_clipped(vae, bounds, encode(vae, x)) for x in faces], 1)
        return Renderings([[before, x] for x in after], photo, boxes, regions, load_parser())

    return map_photos(render_steps, photos)
