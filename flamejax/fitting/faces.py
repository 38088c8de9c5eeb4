"""The fit of an aligned face, which photos and a video's first frames share."""

import dataclasses
import logging
from collections.abc import Iterator

import jax
import numpy as np
from jax.tree_util import Partial

from flamejax.alignment.align import AlignmentOptions
from flamejax.alignment.crop_box import CropBox
from flamejax.errors import InputError, require_between
from flamejax.files.networks import load_vgg
from flamejax.fitting.latents import fit_latents, get_default_distance, get_default_steps
from flamejax.imaging.photos import Photo
from flamejax.latent.inversion import tune
from flamejax.model import Model
from flamejax.networks.generator import Generator
from flamejax.networks.vgg import VGG, lpips

_LPIPS_WEIGHT = 0.25
_MAX_STEPS, _MAX_BATCH_SIZE = 100_000, 4096
_OFFICIAL_RESOLUTION, _MAX_UPSCALING = 1024, 4
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FitOptions(AlignmentOptions):
    """How a photo is aligned and inverted."""

    refine: int | None = None
    """Inversion steps. By default 6, or 30 below 256 px, or 500 without an encoder."""
    tune: int = 0
    """Steps of pivotal tuning, which then fit the generator to each face, such as 100."""
    lpips: bool = False
    """Add LPIPS to the loss of both. Run `python -m ports lpips` first."""
    batch: int | None = dataclasses.field(default=None, repr=False)  # Not part of the cache key.
    """The maximum batch size. By default, the largest that fits in the device's memory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between(0, _MAX_STEPS, refine=self.refine or 0, tune=self.tune)
        require_between(1, _MAX_BATCH_SIZE, batch=() if self.batch is None else self.batch)
        if self.lpips and self.refine == 0 and not self.tune:
            raise InputError("`lpips` has no effect with `refine=0` and without `tune`.")


class FaceFitter:
    """A model, with the number of steps and the loss that `options` select for it."""

    def __init__(self, model: Model, options: FitOptions) -> None:
        self.model, self.options = model, options
        self.steps = get_default_steps(model) if options.refine is None else options.refine
        self.distance = get_default_distance(model)
        if options.lpips:
            self.distance = Partial(_add_lpips, self.distance, load_vgg())
        self._has_warned = False

    def fit_images(
        self, images: np.ndarray, batch_size: int | None = None
    ) -> Iterator[tuple[np.ndarray, Generator]]:
        """Yield each aligned image's latent code, and the generator that renders it.

        Tuning is lazy, because each tuned generator is a copy of the weights.
        """
        latents = fit_latents(self.model, images, self.steps, self.distance, batch_size)
        for image, w in zip(images, latents, strict=True):
            generator = self.model.generator
            if self.options.tune:
                generator = tune(generator, image, w, self.options.tune, distance=self.distance)
            yield w, generator

    def warn_low_resolution(self, photo: Photo, box: CropBox) -> None:
        """Log one warning, at the first face that has far more pixels than the model renders."""
        side_length, resolution = abs(box.side), self.model.generator.config.size
        if self._has_warned or self.model.domain != "faces" or resolution >= _OFFICIAL_RESOLUTION:
            return
        if side_length >= _MAX_UPSCALING * resolution:
            self._has_warned = True
            _log.warning(
                f"{photo.name} has a face of {side_length:.0f} px, and this model renders "
                f"{resolution} px, so generated details are blurred. ffhq-e4e renders 1024 px: "
                "install it with `python -m ports ffhq-e4e`."
            )


def _add_lpips(distance: Partial, vgg: VGG, images: jax.Array, targets: jax.Array) -> jax.Array:
    return distance(images, targets) + _LPIPS_WEIGHT * lpips(vgg, images, targets)
