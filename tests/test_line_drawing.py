import jax
import numpy as np
import pytest

from advaejax import line_drawing

Y, X = np.mgrid[:48, :48] - 23.5
RADIUS = np.hypot(X, Y)


def make_image(dark_mask):
    return np.repeat(np.where(dark_mask, -0.6, 0.8)[..., None], 3, -1).astype(np.float32)


def find_line_pixels(images, *args, **options):
    return np.asarray(line_drawing(images, *args, **options))[..., 0] < 0


def test_disk_yields_closed_ring():
    ring = find_line_pixels(make_image(RADIUS < 15))
    assert np.abs(RADIUS[ring] - 14).max() < 2
    assert np.histogram(np.arctan2(Y, X)[ring], 36, (-np.pi, np.pi))[0].all()


def test_straight_edge_yields_line_and_smooth_areas_yield_none():
    assert (
        find_line_pixels(make_image(X < 0)).all(0) == find_line_pixels(make_image(X < 0)).any(0)
    ).all()
    assert find_line_pixels(make_image(X < 0))[:, 23].all()
    assert not find_line_pixels(make_image(X > 99)).any()
    assert not find_line_pixels(np.repeat(X[..., None] / 30, 3, -1)).any()


@pytest.mark.slow
def test_stroke_widens_lines_and_threshold_is_per_image():
    disk = make_image(RADIUS < 15)
    assert find_line_pixels(disk, stroke=1.6).sum() > 1.5 * find_line_pixels(disk).sum()
    images, thresholds = np.stack([disk, disk]), np.array([0.01, 0.5])
    assert find_line_pixels(images, thresholds).any((1, 2)).tolist() == [True, False]


@pytest.mark.slow
def test_vmap_matches_batch():
    images, thresholds = np.stack([make_image(RADIUS < 15)] * 2), np.array([0.01, 0.5])
    np.testing.assert_array_equal(
        jax.vmap(line_drawing)(images, thresholds), line_drawing(images, thresholds)
    )
