"""Localization of directions, and the edits that depend on it."""

import numpy as np
import pytest

import flamejax
from flamejax.learning import localize_direction
from flamejax.metrics import Meter, load_judge
from flamejax.metrics.benchmark import Benchmark
from tests.helpers import sample_normal


def test_direction_without_local_region_is_unchanged(model_8px, model_64px):
    smile = model_64px.directions["smile"]
    for model, direction, steps in (
        (model_8px, model_8px.directions["smile"], 5),
        (model_64px, model_64px.directions["pose"], 5),
        (model_64px, smile.replace(region=None), 5),
        (model_64px, smile, 0),
    ):
        assert localize_direction(model, direction, steps) is direction
    with pytest.raises(flamejax.InputError, match="unlike this model's"):
        localize_direction(model_8px, smile)


@pytest.mark.slow
def test_localization_reduces_change_outside_region(model_64px):
    generator, original = model_64px.generator, model_64px.directions["eyeglasses"]
    localized = localize_direction(model_64px, original, 60)
    assert localized.layers == original.layers
    np.testing.assert_array_equal(localized.region, original.region)
    w = flamejax.map_latents(generator, sample_normal(8, 512), 0.7)
    before, *edited = (
        np.asarray(flamejax.synthesize(generator, w + offset[None]))
        for offset in (0 * original.offset, original.offset, localized.offset)
    )
    changes = np.abs(np.array(edited) - before[None])
    inside, outside = changes[:, :, 26:36, 16:48], changes[:, :, np.r_[:18, 44:64]]
    assert outside[1].mean() < 0.8 * outside[0].mean()
    assert inside[1].mean() > 0.6 * inside[0].mean()


@pytest.mark.slow
def test_benchmark_compares_localization_at_equal_success(model_64px):
    benchmark = Benchmark(model_64px, Meter(load_judge(), True, 8), 16, np.random.default_rng(0))
    smile = model_64px.directions["smile"]
    latents = np.stack([benchmark.w + np.asarray(smile.offset)[None], benchmark.w])
    paper, localized = benchmark.measure_localization("smile", latents, smile, 16, 0.7)
    assert [paper["Success"], localized["Success"]] == pytest.approx([0.7] * 2, abs=0.2)
    assert localized["Distance"] != paper["Distance"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_distance"), [("smile", 0.37), ("eyeglasses", 0.58)])
def test_default_edit_preserves_generated_identity(default_model, name, max_distance):
    benchmark = Benchmark(default_model, Meter(load_judge(), True, 4), 16, np.random.default_rng(0))
    (row,) = benchmark.measure_edits(
        {"": {name: np.asarray(default_model.directions[name].offset)}}
    )
    assert row["Success"] >= 0.5
    assert row["Distance"] < max_distance
