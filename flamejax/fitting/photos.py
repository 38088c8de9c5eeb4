"""Decode, align and fit photos, in batches and through a cache."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flamejax.alignment.align import AlignedPhoto, map_photos, unwrap_result
from flamejax.batching import choose_batch_size
from flamejax.errors import InputError
from flamejax.fitting.batches import batch_photos
from flamejax.fitting.faces import FaceFitter, FitOptions
from flamejax.fitting.fit import Fit
from flamejax.fitting.latents import get_encoder_resolution
from flamejax.fitting.storage import FitCache
from flamejax.imaging.photos import Photo, PhotoLike
from flamejax.model import Model, hash_mapping_network
from flamejax.typechecks import check_types

_ALGORITHM_VERSION = 3  # Part of the cache key. Increment it when equal options give another fit.


@check_types
def fit_photo(
    model: Model, photo: PhotoLike, *, cache: str | Path | None = None, **options: Any
) -> Fit:
    """Align a photo and invert it. This is the slow step of an edit.

    Args:
        model: The model.
        photo: A path, a file object, a PIL image or a uint8 array.
        cache: A directory of fits. One is reused if the photo, model and options are equal.
        **options: The fields of `FitOptions`, such as `aligned`, `face`, `refine` and `tune`.

    Returns:
        The fit, which `edit_photo` accepts in place of the photo.

    Raises:
        InputError: If the photo cannot be decoded, or the selected face is not found.
    """
    return unwrap_result(fit_photos(model, [photo], FitOptions(**options), cache))


@check_types
def fit_photos(
    model: Model,
    photos: Sequence[PhotoLike],
    options: FitOptions | None = None,
    cache: str | Path | None = None,
) -> Iterator[Fit | InputError]:
    """Run `fit_photo` in batches over the local devices, in constant memory.

    Args:
        model: The model.
        photos: Paths, file objects, PIL images or uint8 arrays.
        options: By default `FitOptions()`.
        cache: As for `fit_photo`.

    Yields:
        Each photo's fit in order, or its `InputError`, so that it does not stop the others.
    """
    options = options or FitOptions()
    fitter, space = FaceFitter(model, options), hash_mapping_network(model.generator)
    settings = _ALGORITHM_VERSION, dataclasses.replace(options, refine=fitter.steps), model.domain
    fit_cache = FitCache(Path(cache), model, repr(settings)) if cache else None

    def load_or_align(photo: Photo) -> Fit | AlignedPhoto:
        if cached := fit_cache and fit_cache.get(photo):
            options.warn_other_faces(photo, cached.face_count)
            return cached
        return options.align(photo, model.domain, get_encoder_resolution(model))

    batch_size = choose_batch_size(model.generator.config.size, len(photos) or 1, options.batch)
    for batch in batch_photos(map_photos(load_or_align, photos), batch_size):
        crops = [crop for item in batch if isinstance(item, AlignedPhoto) for crop in item.crops]
        faces = fitter.fit_images(np.array(crops), batch_size)
        for item in batch:
            if isinstance(item, AlignedPhoto):
                latents, generators = zip(*itertools.islice(faces, len(item.boxes)), strict=True)
                tuned = generators if options.tune else ()
                item = Fit(item.photo, item.boxes, np.stack(latents), space, tuned, item.face_count)
                if fit_cache:
                    fit_cache.put(item)
            if isinstance(item, Fit):
                fitter.warn_low_resolution(item.photo, item.frames[0])
            yield item
