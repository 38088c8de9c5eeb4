"""Edit one photo: decode, align, fit, resolve, render and composite."""

from typing import Any

from PIL import Image

from flamejax.editing.groups import Edits, group_edits
from flamejax.editing.render import render_edits
from flamejax.errors import InputError
from flamejax.fitting.fit import Fit
from flamejax.fitting.photos import fit_photo
from flamejax.imaging.photos import PhotoLike
from flamejax.model import Model
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types


@check_types
def edit_photo(
    model: Model,
    photo: PhotoLike | Fit,
    edits: Edits,
    *,
    crop: bool = False,
    parser: Parser | None = None,
    **options: Any,
) -> Image.Image:
    """Apply edits to a photo.

    Args:
        model: The model.
        photo: A path, a file object, a PIL image or a uint8 array. Pass its `fit_photo` instead
            to fit it only once for several edits.
        edits: Such as `{"smile": 1.0}`, a `Direction`, a `read_example`, or a list of those.
        crop: Return the generator's aligned image, without compositing it into the photo.
        parser: Segments the edits' regions. By default, the bundled one.
        **options: As for `fit_photo`.

    Returns:
        The photo at its resolution, changed only in the edits' regions.

    Raises:
        InputError: If an edit is invalid for `model`, or the photo cannot be fitted.
    """
    group_edits(model, edits)  # Reject invalid edits before the slow fit.
    if not isinstance(photo, Fit):
        photo = fit_photo(model, photo, **options)
    elif options:
        raise InputError(f"The photo is fitted already. Pass `{min(options)}` to fit_photo.")
    (renderings,) = render_edits(model, [photo], [edits], options.get("batch"), parser=parser)
    return renderings.crop(0) if crop else renderings.image(0)
