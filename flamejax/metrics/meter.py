"""Compute predictions for images, and compare those from before and after an edit."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from flamejax.alignment.crop_box import estimate_yaw
from flamejax.alignment.detection import embed_face, find_aligned_landmarks
from flamejax.attributes import get_attribute
from flamejax.batching import map_batches
from flamejax.imaging.photos import to_image
from flamejax.metrics.frechet import frechet_distance
from flamejax.networks.classifier import AttributeClassifier, classify

Row = dict[str, str | float]
"""One table row: labels and numbers by column title."""
Predictions = dict[str, np.ndarray]
"""Arrays with a row for each image: "logits", and optionally "yaw", "embedding" and features."""

_MIN_YAW_CHANGE = 0.05  # As a fraction of the face's width: about five degrees.


@dataclasses.dataclass
class Meter:
    """Edit metrics. Those that do not apply to a model, such as identity for cars, are omitted."""

    judge: AttributeClassifier | None
    faces: bool = True
    batch: int = 16
    features: Mapping[str, Callable[[np.ndarray], np.ndarray]] = dataclasses.field(
        default_factory=dict
    )
    """The feature extractors for Fréchet distances, by metric name."""

    def __post_init__(self) -> None:
        self._classify = map_batches(classify, self.judge, self.batch)

    def predict_images(
        self, batches: Iterable[np.ndarray], edits: Sequence[str] = (), *extras: str
    ) -> Predictions:
        """Compute the predictions that score `edits`.

        Args:
            batches: Batches of images `(count, size, size, 3)`.
            edits: Attribute names. "pose" adds the yaw.
            *extras: Slower predictions to add: "embedding" and "features".
        """

        def predict_batch(images: np.ndarray) -> Predictions:
            outputs = {"logits": self._classify(images) if self.judge else images[:, 0, 0, :0]}
            if self.faces and "pose" in edits:
                outputs["yaw"] = np.array(
                    [estimate_yaw(find_aligned_landmarks(to_image(x))) for x in images]
                )
            if self.faces and "embedding" in extras:
                outputs["embedding"] = np.array([embed_face(to_image(x)) for x in images])
            if "features" in extras:
                outputs |= {name: extractor(images) for name, extractor in self.features.items()}
            return outputs

        results = list(map(predict_batch, batches))
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def _find_logit(self, edit: str) -> tuple[int, int] | None:
        """Return the index and the sign of the classifier logit for `edit`, if there is one."""
        spec = get_attribute(edit)
        label, sign = spec.label or edit, spec.label_sign
        if self.judge and label in self.judge.attributes:
            return self.judge.attributes.index(label), sign
        return None

    def can_score(self, edit: str) -> bool:
        """Return whether `score` supports the attribute of `edit`."""
        return self._find_logit(edit) is not None or (edit == "pose" and self.faces)

    def compute_scores(self, predictions: Predictions, edit: str) -> np.ndarray:
        """Return scores that are positive where an image has the attribute (pose: faces right)."""
        logit = self._find_logit(edit)
        if logit is None:
            return predictions["yaw"]
        return logit[1] * predictions["logits"][:, logit[0]]

    def is_negative(self, predictions: Predictions, edit: str) -> np.ndarray:
        """Return a mask of the images without the attribute. For pose, it is all true."""
        return (self.compute_scores(predictions, edit) <= 0) | (self._find_logit(edit) is None)

    def compute_success_rate(
        self, before: Predictions, after: Predictions, edits: Sequence[str]
    ) -> float:
        """Return the fraction of negative images that gain the attribute, averaged over `edits`."""
        rates = []
        for edit in filter(self.can_score, edits):
            old_scores, new_scores = (
                self.compute_scores(before, edit),
                self.compute_scores(after, edit),
            )
            threshold = old_scores + _MIN_YAW_CHANGE if self._find_logit(edit) is None else 0
            gained = new_scores > threshold
            if (negatives := self.is_negative(before, edit)).any():
                rates.append(gained[negatives].mean())
        return float(np.mean(rates)) if rates else np.nan

    def compare_predictions(
        self, before: Predictions, after: Predictions, edits: Sequence[str]
    ) -> dict[str, float]:
        """Compute every metric for which `before` and `after` have predictions."""
        metrics = {}
        if not np.isnan(success_rate := self.compute_success_rate(before, after, edits)):
            metrics["Success"] = success_rate
        target_indices = [logit[0] for logit in map(self._find_logit, edits) if logit]
        flipped = np.delete((before["logits"] > 0) != (after["logits"] > 0), target_indices, 1)
        if flipped.size:
            metrics["Drift"] = float(flipped.mean())
        if "embedding" in after:
            a, b = before["embedding"], after["embedding"]
            cosines = np.sum(a * b, 1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
            metrics["Distance"] = float(np.linalg.norm(a - b, axis=1).mean())
            metrics["Cosine"] = float(cosines.mean())
        for name in filter(after.__contains__, self.features):
            metrics[name] = frechet_distance(before[name], after[name])
        return metrics
