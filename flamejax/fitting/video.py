"""Fit video frames: each starts from the previous frame's fit, and is averaged over time."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from flamejax.alignment.align import crop_photo
from flamejax.alignment.crop_box import CropBox
from flamejax.alignment.tracking import FaceHint, track_faces
from flamejax.fitting.faces import FaceFitter
from flamejax.fitting.latents import fit_latents, get_fit_resolution
from flamejax.imaging.photos import Photo, PhotoLike, read_photo
from flamejax.model import Model

_STEP_FRACTION = 0.1  # Of a photo's inversion steps, for each frame after a track's first.
_RESIDUAL_DECAY = 0.95  # Per frame. A residual that grows without bound reduces editability.
_NOISE_SIGMA = 0.012  # As a fraction of the side. Change at a finer scale is treated as noise.
# A face's largest local change, for pixels in [-1, 1]. Noise and codecs stay below the first.
_MOTION_RANGE, _EMA_RATE_RANGE = (0.03, 0.15), (0.02, 0.7)


class TrackState(NamedTuple):
    """The fit of one tracked face, up to the latest frame."""

    model: Model
    """With pivotal tuning, its generator is specific to this face."""
    box: CropBox
    latents: np.ndarray
    residual: np.ndarray
    """`latents` minus the encoder's estimate."""
    ema_rate: np.float32
    """The latest frame's weight in moving averages. It rises with the face's motion."""
    ema_latents: np.ndarray
    ema_image: np.ndarray
    """The moving average of the aligned face."""


def fit_frames(
    fitter: FaceFitter, frames: Iterable[PhotoLike], hints: Iterable[FaceHint] = ()
) -> Iterator[tuple[Photo, dict[int, TrackState]]]:
    """Yield each frame with the states of its selected faces, by track ID."""
    states: dict[int, TrackState] = {}
    photos = map(read_photo, frames)
    for photo, boxes in track_faces(photos, fitter.model.domain, fitter.options, hints):
        previous_states, states = states, {}
        for track_id, box in boxes.items():
            image = crop_photo(photo, box, get_fit_resolution(fitter.model))
            if track_id in previous_states:
                states[track_id] = _update_track(fitter, previous_states[track_id], box, image)
            else:
                states[track_id] = _start_track(fitter, box, image)
            fitter.warn_low_resolution(photo, box)
        yield photo, states


def _start_track(fitter: FaceFitter, box: CropBox, image: np.ndarray) -> TrackState:
    ((w, generator),) = fitter.fit_images(image[None])
    (estimate,) = fit_latents(fitter.model, image[None], 0)
    model = fitter.model.replace(generator=generator)
    return TrackState(model, box, w, w - estimate, np.float32(1), w, image)


def _update_track(
    fitter: FaceFitter, state: TrackState, box: CropBox, image: np.ndarray
) -> TrackState:
    """The encoder follows fast motion, and a few inversion steps update the residual."""
    model, steps = state.model, math.ceil(_STEP_FRACTION * fitter.steps)
    (estimate,) = fit_latents(model, image[None], 0)
    start = estimate + (_RESIDUAL_DECAY if model.encoder else 1) * state.residual
    (w,) = fit_latents(model, image[None], steps, fitter.distance, start=start[None])

    sigmas = np.multiply((_NOISE_SIGMA, _NOISE_SIGMA, 0), len(image))
    motion = np.abs(scipy.ndimage.gaussian_filter(image - state.ema_image, sigmas)).mean(-1)
    rate = np.float32(np.interp(np.quantile(motion, 0.99), _MOTION_RANGE, _EMA_RATE_RANGE))
    ema_latents = state.ema_latents + rate * (w - state.ema_latents)
    ema_image = state.ema_image + rate * (image - state.ema_image)
    return TrackState(model, box, w, w - estimate, rate, ema_latents, ema_image)
