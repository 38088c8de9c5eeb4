"""The FLAME paper's experiments (its section 4). Each returns the rows of a table."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
import scipy

from flamejax.batching import map_batches
from flamejax.errors import InputError
from flamejax.latent.directions import Direction
from flamejax.latent.styles import SamplingMethod, sample_styles
from flamejax.learning.encoded import estimate_from_best_pairs
from flamejax.learning.locality import localize_direction
from flamejax.learning.pairs.generated import sample_latents
from flamejax.metrics.baselines import estimate_mean_direction, fit_ganspace, fit_interfacegan
from flamejax.metrics.meter import Meter, Predictions, Row
from flamejax.model import Model
from flamejax.networks.generator import synthesize

Offsets = dict[str, np.ndarray]
"""One method's latent offset `(layers, dim)` for each edit."""

_PAIR_COUNTS = (1, 3, 10, 30)
_STYLE_METHODS: dict[SamplingMethod, str] = {
    "tangent": "FLAME",
    "convex": "Convex weights",
    "strength": "Strength alone",
}
_STYLE_FACE_COUNT = 6
_STRENGTHS = (0, 0.5, 1, 2, 4, 8)  # Searched in order, as multiples of the norm of FLAME's offset.
_MAX_CALIBRATION_SAMPLES = 200
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Benchmark:
    """Experiments on `sample_count` generated images. Directions are fitted on other images."""

    model: Model
    meter: Meter
    sample_count: int
    rng: np.random.Generator

    def __post_init__(self) -> None:
        generator = self.model.generator
        self.render = map_batches(synthesize, generator, self.meter.batch)
        self.w = sample_latents(generator, self.rng, self.sample_count)

    def _render_batches(self, w: np.ndarray) -> Iterator[np.ndarray]:
        batch_size = self.meter.batch
        return (
            self.render(w[start : start + batch_size]) for start in range(0, len(w), batch_size)
        )

    def _predict_images(self, w: np.ndarray, edits: Sequence[str], *extras: str) -> Predictions:
        return self.meter.predict_images(self._render_batches(w), edits, *extras)

    def calibrate_methods(self, flame_offsets: Offsets, success_rate: float) -> dict[str, Offsets]:
        """Return FLAME's offsets as given, then each method's scaled to the rate `success_rate`.

        The baselines are fitted to the meter's scores, so they omit edits that it cannot score.
        """
        scored_edits = list(filter(self.meter.can_score, flame_offsets))
        methods = {"FLAME, strength 1": flame_offsets}
        if not scored_edits:
            return methods
        _log.info("Fitting InterFaceGAN and GANSpace.")
        w = sample_latents(self.model.generator, self.rng, 4 * self.sample_count, truncation=1)
        predictions = self._predict_images(w, scored_edits)
        before = self._predict_images(self.w, scored_edits)
        for edit in scored_edits:
            scores = self.meter.compute_scores(predictions, edit)
            # GANSpace also edits a subset of layers.
            layer_mask = flame_offsets[edit].any(1, keepdims=True)
            candidates = {
                "FLAME": flame_offsets[edit],
                "InterFaceGAN": np.ones_like(layer_mask) * fit_interfacegan(w[:, 0], scores)[None],
                "GANSpace": layer_mask * fit_ganspace(w[:, 0], scores)[None],
            }
            for name, offset in candidates.items():
                normalized = offset * np.linalg.norm(flame_offsets[edit]) / np.linalg.norm(offset)
                calibrated = self._calibrate_offset(
                    normalized.astype("f"), edit, before, success_rate
                )
                methods.setdefault(name, {})[edit] = calibrated
        return methods

    def _calibrate_offset(
        self, offset: np.ndarray, edit: str, unedited: Predictions, target_rate: float
    ) -> np.ndarray:
        """Scale `offset` to the success rate `target_rate`, or to the highest rate reached."""
        indices = np.flatnonzero(self.meter.is_negative(unedited, edit))[:_MAX_CALIBRATION_SAMPLES]
        if not indices.size:
            raise InputError(
                f"Every image already has the attribute of {edit}. Increase `samples`."
            )
        before = {name: values[indices] for name, values in unedited.items()}

        @functools.cache
        def compute_residual(strength: float) -> float:
            w = self.w[indices] + strength * offset
            after = self._predict_images(w, [edit]) if strength else before
            return self.meter.compute_success_rate(before, after, [edit]) - target_rate

        for low, high in itertools.pairwise(_STRENGTHS):
            if compute_residual(high) >= 0:
                return scipy.optimize.brentq(compute_residual, low, high, xtol=high / 25) * offset
        return max(_STRENGTHS, key=compute_residual) * offset

    def measure_edits(self, methods: Mapping[str, Offsets]) -> list[Row]:
        """Measure each method on each edit alone, and then on all edits in sequence."""
        names, extras = list(next(iter(methods.values()))), ("embedding", "features")
        before = self._predict_images(self.w, names, *extras)
        rows: list[Row] = []
        for edits in [[name] for name in names] + [names] * (len(names) > 1):
            _log.info(f"Measuring {', '.join(edits)}.")
            for method, offsets in methods.items():
                if offsets.keys() >= set(edits):
                    w = self.w + sum(offsets[x] for x in edits)
                    after = self._predict_images(w, edits, *extras)
                    metrics = self.meter.compare_predictions(before, after, edits)
                    rows.append({"Edit": ", then ".join(edits), "Method": method, **metrics})
        return rows

    def measure_pairs(
        self, edit: str, pair_sets: Sequence[np.ndarray], offset: np.ndarray
    ) -> list[Row]:
        """Measure the agreement and the success of directions from independent `pair_sets`.

        Each direction is given the layers and the norm of `offset`, so only its orientation
        differs.
        """
        layers = np.flatnonzero(offset.any(1))
        estimates: dict[tuple[str, int], list[Direction]] = {}
        pair_counts = {
            min(pair_count, *(latents.shape[1] for latents in pair_sets))
            for pair_count in _PAIR_COUNTS
        }
        for latents, pair_count in itertools.product(pair_sets, sorted(pair_counts)):
            direction, selected = estimate_from_best_pairs(latents, layers, pair_count)
            estimates.setdefault(("SVD", pair_count), []).append(direction)
            if pair_count == 10:
                mean = estimate_mean_direction(latents[0, selected], latents[1, selected], layers)
                estimates.setdefault(("Mean", pair_count), []).append(mean)
        w = self.w[: max(len(pair_sets), self.sample_count // 4)]
        before = self._predict_images(w, [edit])
        rows: list[Row] = []
        for (estimator, pair_count), directions in estimates.items():
            vectors = np.stack([direction.vector for direction in directions])
            cosines = [np.sum(a * b) for a, b in itertools.combinations(vectors, 2)]
            offsets = np.linalg.norm(offset) * np.resize(vectors, w.shape)
            after = self._predict_images(w + offsets, [edit])
            metrics = self.meter.compare_predictions(before, after, [edit])
            agreement = {"Mean cosine": float(np.mean(cosines)), "Least": float(min(cosines))}
            labels: Row = {"Edit": edit, "Estimate": estimator, "Pairs": pair_count}
            rows.append({**labels, **agreement, **metrics})
        return rows

    def measure_localization(
        self, edit: str, latents: np.ndarray, like: Direction, steps: int, success_rate: float
    ) -> list[Row]:
        """Measure the paper's direction from pairs, and its localization, at one success rate.

        Both have the layers and the region of `like`.
        """
        _log.info(f"Localizing {edit}.")
        before = self._predict_images(self.w, [edit], "embedding")

        def calibrate(direction: Direction) -> Direction:
            offset = np.asarray(direction.offset)
            offset = self._calibrate_offset(offset, edit, before, success_rate)
            return Direction.from_offset(offset).replace(region=like.region)

        svd, _ = estimate_from_best_pairs(latents, like.layers, min(10, latents.shape[1]))
        paper = calibrate(svd.replace(scale=like.scale))
        localized = calibrate(localize_direction(self.model, paper, steps))
        rows: list[Row] = []
        for method, direction in {"SVD, as in the paper": paper, "Localized": localized}.items():
            after = self._predict_images(self.w + np.asarray(direction.offset), [edit], "embedding")
            metrics = self.meter.compare_predictions(before, after, [edit])
            rows.append({"Edit": edit, "Method": method, **metrics})
        return rows

    def measure_styles(self, name: str) -> list[Row]:
        """Measure FLAME and two baselines on six faces, with `sample_count // 10` styles each."""
        _log.info(f"Measuring styles of {name}.")
        faces, style_count = self.w[:_STYLE_FACE_COUNT], max(2, self.sample_count // 10)
        before = self._predict_images(faces, [name], "embedding")
        before = {field: values.repeat(style_count, 0) for field, values in before.items()}
        key, rows = jax.random.key(self.rng.integers(2**31)), []
        for method, title in _STYLE_METHODS.items():
            styles = sample_styles(key, self.model.styles[name], style_count, method=method)
            w = np.concatenate(faces[:, None] + np.asarray(styles.offset))
            after, distances = self._predict_with_distances(w, name)
            diversity = np.mean(
                [distance for index, distance in enumerate(distances, 1) if index % style_count]
            )
            row: Row = {"Styles": name, "Method": title, "Variety": float(diversity)}
            rows.append({**row, **self.meter.compare_predictions(before, after, [name])})
        return rows

    def _predict_with_distances(self, w: np.ndarray, edit: str) -> tuple[Predictions, list[float]]:
        """Return the predictions and the L1 distances of consecutive images, rendering once."""
        distances: list[float] = []

        def iterate_batches() -> Iterator[np.ndarray]:
            previous: list[np.ndarray] = []
            for images in self._render_batches(w):
                pairs = itertools.pairwise([*previous, *images])
                distances.extend(np.abs(a - b).mean() for a, b in pairs)
                previous = [images[-1]]
                yield images

        return self.meter.predict_images(iterate_batches(), [edit], "embedding"), distances
