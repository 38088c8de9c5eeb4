"""All of the FLAME paper's experiments on one model."""

import importlib.util
import itertools
import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from PIL import Image

from flamejax.batching import choose_batch_size, map_batches
from flamejax.data.masks import Segmented
from flamejax.errors import InputError, require_between
from flamejax.files.networks import get_vgg_directory, load_judge, load_vgg
from flamejax.imaging.grid import make_image_grid
from flamejax.imaging.photos import to_image
from flamejax.latent.directions import Direction
from flamejax.learning.encoded import encode_pairs
from flamejax.learning.locality import LOCALIZATION_STEPS, can_localize
from flamejax.learning.pairs.sources import can_make_pairs, make_pairs
from flamejax.metrics.benchmark import Benchmark, Offsets
from flamejax.metrics.inception import load_inception
from flamejax.metrics.meter import Meter, Row
from flamejax.model import Model
from flamejax.networks.classifier import AttributeClassifier
from flamejax.networks.vgg import extract_vgg_features
from flamejax.typechecks import check_types

_log = logging.getLogger(__name__)


class Evaluation(NamedTuple):
    """Result tables by title, and an image grid of the edits that were measured."""

    tables: dict[str, list[Row]]
    sheet: Image.Image


@check_types
def evaluate(
    model: Model,
    edits: Mapping[str, Direction],
    *,
    samples: int = 1000,
    success: float = 0.7,
    masks: Segmented | None = None,
    draws: int = 5,
    localize: int = LOCALIZATION_STEPS,
    judge: AttributeClassifier | None = None,
    fid: bool = False,
    seed: int = 0,
) -> Evaluation:
    """Measure edits and the model's styles on generated images, and compare FLAME with baselines.

    Args:
        model: The model.
        edits: Directions by attribute name. Each is measured alone, and then all in order.
        samples: The number of images to edit.
        success: The success rate to which each method's strength is calibrated.
        masks: The dataset for the experiments on pairs. Without it, they cover only the edits that
            need no masks.
        draws: The number of independent sets of pairs for each edit. 0 skips those experiments.
        localize: Steps of `localize_direction`, in the experiment on pairs that compares its result
            with the paper's direction. 0 skips it.
        judge: The attribute classifier. By default, the bundled one for a face model.
        fid: Add FID on Inception features, which needs the extra [fid].
        seed: The random seed for the images and the pairs.

    Returns:
        The tables, and an image grid of each method's edits in sequence.

    Raises:
        InputError: If a number is out of range, `edits` is empty, a required extra is not
            installed, or every image already has an edit's attribute.
    """
    require_between(8, 50_000, samples=samples)
    require_between(0.01, 1, success=success)
    require_between(2, 100, draws=draws or 2)
    require_between(0, 100_000, localize=localize)
    require_between(0, 2**32 - 1, seed=seed)
    if not edits:
        raise InputError("`edits` needs at least one name.")
    if not importlib.util.find_spec("sklearn"):
        raise InputError("The baselines need the extra [evaluate]: pip install scikit-learn.")
    rng = np.random.default_rng(seed)
    edits = {name.casefold(): direction for name, direction in edits.items()}
    flame_offsets = {name: np.asarray(direction.offset) for name, direction in edits.items()}
    benchmark = Benchmark(model, _make_meter(model, samples, judge, fid), samples, rng)
    methods = benchmark.calibrate_methods(flame_offsets, success)

    pair_rows, localization_rows = [], []
    for edit, offset in (flame_offsets | methods.get("FLAME", {})).items():
        if draws and model.encoder and can_make_pairs(edit, model, masks):
            _log.info(f"Making pairs for {edit}.")
            seeds = rng.integers(2**32, size=draws).tolist()
            pair_sets = (make_pairs(model, edit, masks=masks, seed=seed) for seed in seeds)
            latents = [encode_pairs(model, x).latents for x in pair_sets]
            pair_rows += benchmark.measure_pairs(edit, latents, offset)
            if localize and can_localize(model, edits[edit]) and benchmark.meter.can_score(edit):
                localization_rows += benchmark.measure_localization(
                    edit, latents[0], edits[edit], localize, success
                )
    tables = {
        "Edits": benchmark.measure_edits(methods),
        "Localization": localization_rows,
        "Draws of pairs": pair_rows,
        "Styles": [row for name in model.styles for row in benchmark.measure_styles(name)],
    }
    return Evaluation(tables, _render_edit_sequences(benchmark, methods))


def _make_meter(
    model: Model, sample_count: int, classifier: AttributeClassifier | None, fid: bool
) -> Meter:
    is_face_model = model.domain == "faces"
    batch_size = choose_batch_size(model.generator.config.size, sample_count)
    extractors = {"FID": load_inception()} if fid else {}
    if get_vgg_directory().exists():
        extractors["Fréchet (VGG16)"] = map_batches(extract_vgg_features, load_vgg(), batch_size)
    classifier = classifier or (load_judge() if is_face_model else None)
    return Meter(classifier, is_face_model, batch_size, extractors)


def _render_edit_sequences(benchmark: Benchmark, methods: Mapping[str, Offsets]) -> Image.Image:
    """Render four images after each edit in sequence, with a block of columns for each method."""
    captions: list[str] = []
    offsets: list[np.ndarray] = []
    for method, edits in methods.items():
        captions += [method, *(f"+ {edit}" for edit in edits)]
        offsets += itertools.accumulate(edits.values(), initial=np.zeros_like(benchmark.w[0]))
    rows = [list(map(to_image, benchmark.render(w + np.stack(offsets)))) for w in benchmark.w[:4]]
    return make_image_grid(rows, captions, columns=len(captions))
