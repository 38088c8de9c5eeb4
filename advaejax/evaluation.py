"""Measure a model's classification, reconstruction and attribute editing."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from advaejax.lines import STROKES, THRESHOLD, line_drawing
from advaejax.model import VAE, classify, decode, encode, set_attributes
from flamejax import InputError, make_image_grid, metrics, to_image
from flamejax.batching import choose_batch_size, map_batches, prefetch_map, split_batches
from flamejax.data import Dataset
from flamejax.errors import match_name, require_between
from flamejax.metrics import AttributeClassifier, Evaluation, Row
from flamejax.typechecks import check_types

ATTRIBUTES = ("smiling", "eyeglasses", "blond_hair", "bangs")
_SWEEP_VALUES = (-2, -1, 0, 1, 1.5, 2, 3)


@check_types
def measure(
    vaes: Mapping[str, VAE],
    dataset: Dataset,
    attributes: Sequence[str] = ATTRIBUTES,
    values: Sequence[float] = (1, 2),
    judge: AttributeClassifier | None = None,
) -> Evaluation:
    """Measure each model's accuracy, reconstruction error and edit success rate.

    Args:
        vaes: Models by name.
        dataset: Aligned faces with labels, held out from training.
        attributes: Each is set in the faces that do not have it.
        values: The values to set each attribute to.
        judge: The independent classifier that scores the edits. By default, the bundled one.

    Returns:
        The tables, and an image grid of attribute sweeps with a row for each model.

    Raises:
        InputError: If `vaes`, `attributes` or `values` is empty, a value is outside [-100, 100], or
            an attribute is present in every face or unknown to a model, `dataset` or `judge`.
    """
    require_between(-100, 100, values=values)
    if not (vaes and attributes and values):
        raise InputError("At least one model, one attribute and one value are needed.")
    judge = judge or metrics.load_judge()
    common = set(judge.attributes).intersection(
        dataset.labels, *(v.attributes for v in vaes.values())
    )
    names = [match_name(name, common, "common attribute") for name in attributes]
    negatives = {name: ~dataset.labels[name] for name in names}
    for name in filter(lambda name: not negatives[name].any(), names):
        raise InputError(f"Every test face has {name} already. Remove it from `attributes`.")

    def measure_batch(shared: tuple[VAE, AttributeClassifier], faces: jax.Array) -> Any:
        vae, classifier = shared
        reconstruct = _make_reconstructor(vae, faces)
        changes = [
            (classifier.attributes.index(name), {name: value}) for name in names for value in values
        ]
        detected = [
            metrics.classify(classifier, reconstruct(**change))[:, index] > 0
            for index, change in changes
        ]
        error = jnp.mean((reconstruct() - faces) ** 2, (1, 2, 3))
        successes = jnp.stack(detected, 1).reshape(-1, len(names), len(values))
        return classify(vae, faces) > 0, error, successes

    model_rows: list[Row] = []
    edit_rows: list[Row] = []
    for model_name, vae in vaes.items():
        batch_size = choose_batch_size(vae.config.size, len(dataset))
        measure_faces = map_batches(measure_batch, (vae, judge), batch_size)
        chunks = split_batches(range(len(dataset)), batch_size)
        results = map(
            measure_faces, prefetch_map(partial(dataset.images, size=vae.config.size), chunks)
        )
        predictions, errors, detected = map(np.concatenate, zip(*results, strict=True))
        labeled = [index for index, name in enumerate(vae.attributes) if name in dataset.labels]
        labels = np.array([dataset.labels[vae.attributes[index]] for index in labeled]).T
        model_rows.append(
            {
                "Model": model_name,
                "Accuracy": float(np.mean(predictions[:, labeled] == labels)),
                "Guessing the majority": float(np.mean(0.5 + np.abs(labels.mean(0) - 0.5))),
                "Squared error": float(errors.mean()),
            }
        )
        for (row, name), (column, value) in itertools.product(enumerate(names), enumerate(values)):
            success_rate = float(detected[negatives[name], row, column].mean())
            edit_rows.append(
                {"Model": model_name, "Attribute": name, "Set to": value, "Success": success_rate}
            )
    tables = {
        "Classifying and redrawing": model_rows,
        "How often the judge sees what was set": edit_rows,
    }
    return Evaluation(tables, _render_sweeps(list(vaes.values()), dataset, names))


def _make_reconstructor(vae: VAE, faces: Any) -> Callable[..., jax.Array]:
    """Return a function from attribute values to the reconstructions of `faces` with them."""
    latents, needs_drawings = encode(vae, faces), vae.config.variant == "drawing"
    drawings = line_drawing(faces, THRESHOLD, stroke=STROKES[0]) if needs_drawings else None
    return lambda **values: decode(vae, set_attributes(vae, latents, **values), drawings)


def _render_sweeps(vaes: list[VAE], dataset: Dataset, names: list[str]) -> Image.Image:
    """Sweep each attribute on a face that does not have it, with a row for each model."""
    rows = []
    for position, name in enumerate(names):
        index = np.resize(np.flatnonzero(~dataset.labels[name]), position + 1)[-1:]
        for vae in vaes:
            face = dataset.images(index, vae.config.size)[0]
            sweep = _make_reconstructor(vae, face)(**{name: np.array(_SWEEP_VALUES)})
            rows.append([to_image(image) for image in (face, *np.asarray(sweep))])
    return make_image_grid(rows, ["input", *(f"{value:+g}" for value in _SWEEP_VALUES)])
