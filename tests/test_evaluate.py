"""The metrics, the baselines, and the command that runs the paper's protocol."""

import jax
import numpy as np
import pytest

import flamejax
from flamejax.cli.evaluate import main
from flamejax.cli.tables import format_table
from flamejax.metrics import AttributeClassifier, load_judge
from flamejax.metrics.baselines import estimate_mean_direction, fit_ganspace, fit_interfacegan
from flamejax.metrics.benchmark import Benchmark
from flamejax.metrics.meter import Meter
from flamejax.networks.vgg import extract_vgg_features, lpips, make_vgg_shapes
from tests.helpers import (
    assert_cli_error,
    assert_close,
    assert_distinct_cells,
    read_pixels,
    run_cli,
    sample_normal,
)


def test_baselines_recover_known_direction_and_sign():
    w = sample_normal(600, 6) * np.array([9, 5, 3, 1, 1, 1], np.float32)
    for method in (fit_interfacegan, fit_ganspace):
        assert method(w, -w[:, 2])[2] < -0.95
    mean = estimate_mean_direction(np.ones((3, 2, 2)), np.zeros((3, 2, 2)), [1])
    np.testing.assert_allclose(mean.offset, [[0, 0], [1, 1]], atol=1e-6)


def test_success_counts_negatives_and_drift_counts_other_attributes():
    meter = Meter(AttributeClassifier(("young", "male"), None), faces=True, batch=1)
    before = {"logits": np.array([[1, 1], [1, 1], [-1, 1], [1, -1]]), "yaw": np.zeros(4)}
    after = {"logits": np.array([[-1, 1], [1, 1], [-1, 1], [-1, 1]]), "yaw": np.arange(4) / 25}
    assert meter.compare_predictions(before, after, ["age"]) == {"Success": 2 / 3, "Drift": 0.25}
    assert meter.compute_success_rate(before, after, ["pose"]) == 0.5
    assert meter.compare_predictions(before, before, ["age"]) == {"Success": 0, "Drift": 0}


@pytest.mark.slow
def test_vgg_upsamples_images_too_small_to_pool():
    vgg = jax.tree.map(lambda x: np.abs(sample_normal(*x.shape)), make_vgg_shapes((2,) * 5))
    small = np.tanh(sample_normal(2, 4, 8, 3))
    large = small.repeat(4, 1).repeat(2, 2)
    assert_close(extract_vgg_features(vgg, small), extract_vgg_features(vgg, large), 1e-5)
    assert_close(lpips(vgg, small, -small), lpips(vgg, large, -large), 1e-5)


@pytest.mark.slow
def test_methods_are_calibrated_to_equal_success_rate(model_64px):
    benchmark = Benchmark(model_64px, Meter(load_judge(), False, 8), 64, np.random.default_rng(0))
    methods = benchmark.calibrate_methods(
        {"smile": np.asarray(model_64px.directions["smile"].offset) / 4}, 0.7
    )
    rates = {row["Method"]: 100 * row["Success"] for row in benchmark.measure_edits(methods)}
    assert rates.pop("FLAME, strength 1") < 45
    assert list(rates) == ["FLAME", "InterFaceGAN", "GANSpace"]
    assert list(rates.values()) == pytest.approx([70] * 3, abs=12)


def test_calibration_reaches_success_rate_of_mock_classifier(model_8px, monkeypatch):
    meter = Meter(AttributeClassifier(("smiling",), None), faces=False, batch=8)
    benchmark = Benchmark(model_8px, meter, 64, np.random.default_rng(0))
    brightness = benchmark.render(benchmark.w).mean((1, 2, 3))
    threshold = np.median(brightness)
    monkeypatch.setattr(meter, "_classify", lambda x: x.mean((1, 2, 3))[:, None] - threshold)
    offset = benchmark.w[brightness > threshold].mean(0) - benchmark.w.mean(0)
    rows = benchmark.measure_edits(benchmark.calibrate_methods({"smile": offset / 2}, 0.7))
    rates = {row["Method"]: row["Success"] for row in rows}
    assert rates["FLAME, strength 1"] < 0.5
    assert [rates["FLAME"], rates["InterFaceGAN"]] == pytest.approx([0.7] * 2, abs=0.1)


@pytest.mark.slow
def test_cli_omits_inapplicable_metrics(model_8px, tmp_path, capsys):
    directions = {"night": model_8px.directions["smile"], "a|b": model_8px.directions["pose"]}
    flamejax.save(tmp_path / "model", model_8px.replace(directions=directions))
    options = "--model", tmp_path / "model", "--out", tmp_path, "--samples", 8, "--draws", 2
    run_cli(main, *options, "--edits", "Night", "a|b")
    text = (tmp_path / "tables.md").read_text("utf-8")
    assert r"| night, then a\|b | FLAME, strength 1 |" in text
    assert "| night | Mean | 10 |" in text
    assert "| hat | Convex weights |" in text
    assert "Distance" not in text
    assert_distinct_cells(read_pixels(tmp_path / "sheet.png"), column_count=3)
    assert "same name" in assert_cli_error(main, *options, "--edits", "a/x.npz", "b/X.npz")
    (tmp_path / "tables.md").write_text("mine")
    assert "did not write it" in assert_cli_error(main, *options, "--edits", "night")


@pytest.mark.parametrize("text", ["a|b", "<b>", "[x](y)", "*a*", "_a_", "`a`"])
def test_format_table_escapes_markdown(text):
    cell = format_table([{"name": f"{text}\nx"}]).splitlines()[2]
    assert cell.replace("\\", "") == f"| {text} x |"
    assert f" {text} " not in cell
