"""Validate a newly converted model, whose weights first run on the user's machine."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from flamejax.alignment.detection import MissingDetectorError, detect_faces
from flamejax.imaging.grid import make_image_grid, resize_to_cell
from flamejax.imaging.photos import to_array, to_image
from flamejax.latent.encoding import encode_for
from flamejax.metrics import Meter, load_judge
from flamejax.model import Model
from flamejax.networks.generator import map_latents, synthesize
from flamejax.typechecks import check_types

_SEED_COUNT = 4
_TRUNCATION = 0.7
# The thresholds are loose, so that only a broken model fails.
_MAX_OUT_OF_RANGE_FRACTION = 0.1  # Of values beyond 1.5 in magnitude. Near 0 after training.
# An image's error against its own reconstruction, divided by that against the other ones.
_MAX_ERROR_RATIO = 0.8
_log = logging.getLogger(__name__)


class CheckResult(NamedTuple):
    sheet: Image.Image
    """A grid with one row per seed: its image, its reconstruction, and each edit at -1 and +1."""
    faults: list[str]
    """A description of each failed check."""


@check_types
def check_model(model: Model) -> CheckResult:
    """Render four seeds, reconstruct them and, for faces, check the sign of each direction.

    Args:
        model: A model with an unconditional generator.

    Returns:
        The image grid `sheet`, and `faults`, which is empty if every check passed.

    Raises:
        InputError: If the generator requires class labels.
    """
    generator = model.generator

    def render_images(latents: np.ndarray) -> np.ndarray:
        """Synthesize one image per call, which compiles once and fits in any device's memory."""
        return np.stack([synthesize(generator, w) for w in latents])

    def to_cells(images: np.ndarray) -> list[Image.Image]:
        return [resize_to_cell(to_image(image)) for image in np.nan_to_num(images)]

    z_dim = generator.config.z_dim
    z = np.stack([np.random.RandomState(seed).randn(z_dim) for seed in range(_SEED_COUNT)])
    w = np.asarray(map_latents(generator, z, _TRUNCATION))
    images, faults = render_images(w), []
    columns = {"seed": to_cells(images)}
    if np.mean(~(np.abs(images) < 1.5)) > _MAX_OUT_OF_RANGE_FRACTION:
        faults.append("its images are far out of range")
    if model.encoder is not None:
        latents = np.stack([encode_for(generator, model.encoder, image) for image in images])
        columns["reconstruction"] = to_cells(render_images(latents))
        if not _is_reconstructed(columns["seed"], columns["reconstruction"]):
            faults.append("its encoder does not reconstruct its images")
    if model.domain == "faces":
        has_faces = _has_faces(columns["seed"])
        faults += ["no face is detected in its images"] if has_faces is False else []
        if not faults:
            for name, direction in model.directions.items():
                for sign in (-1, 1):
                    edited = render_images(w + sign * direction.offset[None])
                    columns[f"{name} {sign:+}"] = to_cells(edited)
            faults += _find_reversed_directions(model, columns, use_landmarks=bool(has_faces))
    rows = list(zip(*columns.values(), strict=True))
    return CheckResult(make_image_grid(rows, list(columns), 12), faults)


def _to_batch(images: list[Image.Image], size: int) -> np.ndarray:
    return np.stack([to_array(x.resize((size, size), Image.Resampling.LANCZOS)) for x in images])


def _is_reconstructed(images: list[Image.Image], reconstructions: list[Image.Image]) -> bool:
    differences = _to_batch(images, 32)[:, None] - _to_batch(reconstructions, 32)
    errors = np.mean(differences**2, (2, 3, 4))
    diagonal = np.eye(len(images), dtype=bool)
    return bool(errors[diagonal].mean() < _MAX_ERROR_RATIO * errors[~diagonal].mean())


def _has_faces(images: list[Image.Image]) -> bool | None:
    try:
        return any(map(detect_faces, images))
    except MissingDetectorError:
        _log.warning("Without the extra [faces], the check cannot detect faces or measure pose.")
        return None


def _find_reversed_directions(
    model: Model, columns: dict[str, list[Image.Image]], use_landmarks: bool
) -> Iterator[str]:
    """Yield a fault for each direction that lowers its score on most seeds.

    The score comes from the attribute classifier or, for pose, from the landmarks.
    """
    meter = Meter(load_judge(), use_landmarks, _SEED_COUNT)
    for name in filter(meter.can_score, model.directions):
        negative_scores, positive_scores = (
            meter.compute_scores(
                meter.predict_images([_to_batch(columns[f"{name} {sign:+}"], 128)], [name]), name
            )
            for sign in (-1, 1)
        )
        if np.mean(positive_scores < negative_scores) > 0.5:
            yield f"the direction {name} has the wrong sign"
