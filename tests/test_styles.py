import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flamejax import Direction, fit_style_manifold, interpolate_styles, sample_styles
from tests.helpers import assert_close, gradient_matches_finite_difference, sample_normal

OFFSETS = sample_normal(4, 16) + 0.6 * sample_normal(5, 4, 16)
STYLES = Direction.from_offset(OFFSETS)
KEY = jax.random.key(0)


def flatten_latents(x):
    return np.asarray(x, np.float64).reshape(-1, 64)


def test_tangents_match_paper_equations():
    manifold, vectors = fit_style_manifold(STYLES), flatten_latents(STYLES.vector)
    center = np.linalg.svd(vectors)[2][0]
    center *= np.sign(center @ vectors[0])
    assert_close(flatten_latents(manifold.center.vector)[0], center, 1e-5)
    assert_close(
        flatten_latents(manifold.tangents), vectors / (vectors @ center)[:, None] - center, 1e-5
    )


def test_samples_are_unit_vectors_in_span_with_paper_covariance():
    manifold = fit_style_manifold(STYLES)
    samples = sample_styles(KEY, manifold, 4000)
    vectors, span = flatten_latents(samples.vector), flatten_latents(STYLES.vector)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert_close(vectors @ np.linalg.pinv(span) @ span, vectors, 1e-5)
    center, tangents = (
        flatten_latents(manifold.center.vector)[0],
        flatten_latents(manifold.tangents),
    )
    displacements = vectors / (vectors @ center)[:, None] - center
    assert_close(displacements.T @ displacements / 4000, 0.35**2 / 3 * tangents.T @ tangents, 0.07)
    strengths = samples.scale / manifold.center.scale
    assert (strengths.min(), strengths.max()) == pytest.approx((0.9, 1.1), abs=0.002)
    assert_close(sample_styles(KEY, manifold, 3).offset, samples.offset[:3], 1e-6)


def test_strength_and_convex_sampling_baselines():
    manifold = fit_style_manifold(STYLES)
    plain = sample_styles(KEY, manifold, 50, method="strength")
    assert_close(plain.vector[7], manifold.center.vector, 1e-6)
    assert plain.scale.std() > 0.1 * manifold.center.scale
    convex = sample_styles(KEY, manifold, 50, method="convex")
    assert (
        flatten_latents(convex.vector) @ np.linalg.pinv(flatten_latents(STYLES.vector)) > -1e-5
    ).all()
    with pytest.raises(ValueError, match="tangent, convex or strength"):
        sample_styles(KEY, manifold, 1, method="linear")


def test_orthogonal_style_does_not_dominate():
    offsets = np.zeros((4, 4, 16), np.float32)
    offsets[:3, 0, 0] = offsets[3, 1, 0] = 1
    samples = sample_styles(KEY, fit_style_manifold(Direction.from_offset(offsets)), 50)
    assert samples.vector[:, 0, 0].min() > 0.5


def test_interpolation_has_exact_endpoints_and_unit_norm():
    path = interpolate_styles(STYLES.take(0), STYLES.take(1), np.linspace(0, 1, 5))
    assert_close(path.offset[::4], OFFSETS[:2], 1e-5)
    np.testing.assert_allclose(np.linalg.norm(flatten_latents(path.vector), axis=1), 1, atol=1e-5)


@pytest.mark.slow
def test_styles_support_jit_vmap_and_grad():
    def sample_offset(offsets):
        samples = sample_styles(KEY, fit_style_manifold(Direction.from_offset(offsets)), 2)
        return interpolate_styles(samples.take(0), samples.take(1), 0.3).offset

    batched = jax.jit(jax.vmap(sample_offset))(np.stack([OFFSETS, 2 * OFFSETS]))
    assert_close(batched[1], 2 * sample_offset(OFFSETS), 1e-5)
    assert gradient_matches_finite_difference(
        lambda x: jnp.sum(sample_offset(x) * sample_normal(4, 16, seed=3)), OFFSETS
    )


def test_sampled_styles_have_union_of_regions():
    styles = STYLES.replace(region=np.eye(3, dtype=np.float32)[[0, 1, 0, 0, 1]])
    assert sample_styles(KEY, fit_style_manifold(styles), 2).region.tolist() == [[1, 1, 0]] * 2
    path = interpolate_styles(styles.take(0), styles.take(1), np.linspace(0, 1, 3))
    assert path.region.tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0]]
