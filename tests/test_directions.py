import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flamejax import (
    Direction,
    InputError,
    agreement,
    apply_direction,
    choose_pairs,
    estimate_direction,
    hold_fixed,
    stack_directions,
)
from tests.helpers import assert_close, gradient_matches_finite_difference, sample_normal

TRUE_DIRECTION = sample_normal(6, 16) / np.linalg.norm(sample_normal(6, 16))


def make_latent_pairs(seed=0, noise=0.1):
    w_without = sample_normal(10, 6, 16, seed=seed)
    sizes = np.linspace(2, 4, 10, dtype=np.float32)[:, None, None]
    return w_without + sizes * TRUE_DIRECTION + noise * sample_normal(
        10, 6, 16, seed=seed + 100
    ), w_without


def compute_cosine(a, b):
    return np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.parametrize("layers", [None, range(1, 4), (0, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_estimate_direction_matches_float64_svd(layers, seed):
    w_with, w_without = make_latent_pairs(seed, noise=0.5)
    differences = w_with.astype(np.float64) - w_without
    differences[:, [n for n in range(6) if layers is not None and n not in layers]] = 0
    flat = differences.reshape(10, -1)
    vector = np.linalg.svd(flat / np.linalg.norm(flat, axis=1, keepdims=True))[2][0]
    vector *= np.sign((flat @ vector).sum())

    direction = estimate_direction(w_with, w_without, layers)
    assert_close(direction.vector.ravel(), vector, 1e-5)
    assert direction.scale == pytest.approx(np.median(np.abs(flat @ vector)), rel=1e-5)
    assert direction.layers == list(layers or range(6))


def test_estimate_direction_is_permutation_invariant_and_antisymmetric():
    w_with, w_without = make_latent_pairs()
    offset = estimate_direction(w_with, w_without).offset
    order = np.random.default_rng(0).permutation(10)
    assert_close(estimate_direction(w_with[order], w_without[order]).offset, offset, 1e-5)
    assert_close(estimate_direction(w_without, w_with).offset, -offset, 1e-5)


def test_estimate_direction_is_robust_to_outlier():
    w_with, w_without = make_latent_pairs()
    w_with[0] += 2 * sample_normal(6, 16, seed=9)
    assert compute_cosine(estimate_direction(w_with, w_without).vector, TRUE_DIRECTION) > 0.99
    assert compute_cosine((w_with - w_without).mean(0), TRUE_DIRECTION) < 0.9
    assert 0 not in choose_pairs(w_with, w_without, count=9).tolist()
    assert np.argmin(agreement(estimate_direction(w_with, w_without), w_with, w_without)) == 0


def test_estimate_direction_ignores_identical_pairs():
    w_with, w_without = make_latent_pairs()
    padded = np.concatenate([w_with[:4], w_without[4:]])
    expected = estimate_direction(w_with[:4], w_without[:4]).offset
    assert_close(estimate_direction(padded, w_without).offset, expected, 1e-5)
    assert not estimate_direction(w_without, w_without).offset.any()
    gradient = jax.grad(lambda w: estimate_direction(w, w_without).offset[0, 0])(padded)
    assert np.isfinite(gradient).all()


def test_estimate_direction_tolerates_swapped_pairs():
    w_with, w_without = make_latent_pairs()
    swap = np.isin(np.arange(10), [0, 3, 4, 7, 8])[:, None, None]
    first, second = np.where(swap, w_without, w_with), np.where(swap, w_with, w_without)
    direction = estimate_direction(first, second)
    assert abs(compute_cosine(direction.vector, TRUE_DIRECTION)) > 0.99
    assert direction.scale == pytest.approx(3, abs=0.2)
    assert abs(compute_cosine((first - second).mean(0), TRUE_DIRECTION)) < 0.5


def test_batch_axes_match_vmap_with_traced_layers():
    w_with, w_without = np.moveaxis([make_latent_pairs(seed) for seed in range(3)], 1, 0)
    batch = jax.jit(estimate_direction)(w_with, w_without, (1, 2))
    mapped = jax.vmap(lambda a, b: estimate_direction(a, b, range(1, 3)))(w_with, w_without)
    assert_close(batch.offset, mapped.offset, 1e-5)
    assert_close(
        batch.take(2).offset, estimate_direction(*make_latent_pairs(2), [1, 2]).offset, 1e-5
    )
    cosines = agreement(batch, w_with, w_without)
    assert_close(jax.vmap(agreement)(batch, w_with, w_without), cosines, 1e-5)
    indices = jax.jit(jax.vmap(choose_pairs))(w_with, w_without)
    np.testing.assert_array_equal(indices, choose_pairs(w_with, w_without))


def test_gradients_match_finite_differences():
    (w_with, w_without), probe = make_latent_pairs(noise=0.5), sample_normal(6, 16, seed=5)
    fixed = Direction.from_offset(TRUE_DIRECTION)
    for function in (
        lambda w: jnp.sum(estimate_direction(w, w_without).vector * probe),
        lambda w: jnp.sum(apply_direction(probe, estimate_direction(w, w_without), 0.5) ** 2),
        lambda w: agreement(fixed, w, w_without).sum(),
        lambda w: jnp.sum(hold_fixed(fixed, Direction.from_offset(w[0])).offset * probe),
    ):
        assert gradient_matches_finite_difference(function, w_with)


@pytest.mark.parametrize("layers", [[6], [-1], []])
def test_invalid_layers_raise(layers):
    with pytest.raises(ValueError, match="from 0 to 5"):
        estimate_direction(*make_latent_pairs(), layers)


def test_apply_direction_broadcasts_strengths():
    w = sample_normal(2, 6, 16)
    direction = Direction.from_offset(3 * TRUE_DIRECTION)
    strengths = np.arange(-1.0, 3)
    swept = apply_direction(w[:, None], direction, strengths)
    np.testing.assert_array_equal(swept[:, 1], w)
    np.testing.assert_allclose(swept[:, 3], w + 6 * TRUE_DIRECTION, atol=1e-5)
    mapped = jax.vmap(apply_direction, (None, None, 0), 1)(w, direction, strengths)
    assert_close(mapped, swept, 1e-6)


def test_hold_fixed_orthogonalizes_within_layers():
    direction = estimate_direction(*make_latent_pairs(), range(3))
    first, second = (
        Direction.from_offset(sample_normal(6, 16, seed=s) + 5 * TRUE_DIRECTION) for s in (1, 2)
    )
    orthogonalized = hold_fixed(direction, first, second, first)
    assert orthogonalized.layers == [0, 1, 2]
    for other in (first, second):
        assert abs(np.vdot(orthogonalized.vector, other.vector)) < 1e-5
    assert abs(np.vdot(direction.offset - orthogonalized.offset, orthogonalized.vector)) < 1e-4
    stacked = jax.tree.map(lambda *x: jnp.stack(x), first, second)
    mapped = jax.vmap(hold_fixed, (None, 0))(direction, stacked)
    assert_close(mapped.offset[1], hold_fixed(direction, second).offset, 1e-5)


def test_chunked_batch_matches_vmap_in_value_and_gradient():
    w_with, w_without = sample_normal(2, 11, 3, 2, 4)

    def sum_scales(w_with, w_without):
        return estimate_direction(w_with, w_without, [1]).scale.sum()

    batched = jax.jit(jax.value_and_grad(sum_scales))(w_with, w_without)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(sum_scales)))(w_with, w_without)
    chex.assert_trees_all_close(batched, (values.sum(), gradients), atol=1e-4)
    np.testing.assert_allclose(sum_scales(w_with, w_without), values.sum(), atol=1e-4)


def test_direction_arithmetic_matches_offset_arithmetic():
    x, y, factors = sample_normal(6, 16), sample_normal(3, 6, 16), np.array([-2, 0, 3], np.float32)
    a, b = Direction.from_offset(x), Direction.from_offset(y)
    for actual, expected in (
        (a - b / 4, x - y / 4),
        (sum([np.float32(2) * a, -b]), 2 * x - y),
        (factors * a, factors[:, None, None] * x),
        (jnp.asarray(factors) * b, factors[:, None, None] * y),
    ):
        assert_close(actual.offset, expected, 1e-6)
        assert_close(np.linalg.norm(actual.vector, axis=(1, 2)), np.ones(3), 1e-6)
        assert actual.scale.min() >= 0
    assert_close(jax.jit(jax.jacfwd(lambda factor: (factor * a).offset))(0.0), x, 1e-6)
    for operation in (lambda: a + 1, lambda: a * a):
        with pytest.raises(TypeError):
            operation()


def test_sum_of_directions_has_union_of_regions():
    without_region = Direction.from_offset(sample_normal(6, 16))
    a, b = (without_region.replace(region=region) for region in np.eye(3, dtype=np.float32)[:2])
    sums = a + np.array([-2, 0, 3], np.float32) * b
    assert sums.region.tolist() == [[1, 1, 0], [1, 0, 0], [1, 1, 0]]
    assert sums.take(1).region.tolist() == hold_fixed(a, b).region.tolist() == [1, 0, 0]
    assert (a + without_region).region is None


def test_batched_direction_supports_len_indexing_and_iteration():
    offsets = sample_normal(3, 6, 16)
    batch = Direction.from_offset(offsets)
    assert len(batch) == 3
    assert_close(np.stack([member.offset for member in batch]), offsets, 1e-6)
    for index in (1, -1, slice(1, 3), np.array([2, 0]), np.array([True, False, True])):
        assert_close(batch[index].offset, offsets[index], 1e-6)
    for index in (3, -4, np.array([0, 3])):
        with pytest.raises(IndexError, match="out of range for 3 directions"):
            batch[index]
    assert batch[0]
    for operation in (len, list, lambda single: single[0]):
        with pytest.raises(TypeError, match="single Direction has no length"):
            operation(batch[0])


def test_batched_direction_is_indexable_under_jit():
    @jax.jit
    def combine_members(batch, index):
        return (batch[index] + sum(batch) / len(batch) - batch[-1]).offset

    offsets = sample_normal(3, 6, 16)
    batch = Direction.from_offset(offsets)
    assert_close(combine_members(batch, 1), offsets[1] + offsets.mean(0) - offsets[-1], 1e-5)
    with pytest.raises(IndexError, match="out of range"):
        jax.jit(lambda batch: batch[3])(batch)


def test_stack_directions_round_trips_and_fills_missing_regions():
    first, second = (Direction.from_offset(sample_normal(6, 16, seed=seed)) for seed in (0, 1))
    stacked = stack_directions([first, second])
    assert stacked.region is None
    chex.assert_trees_all_equal(list(stacked), [first, second])

    confined = first.replace(region=np.array([0, 1, 0], np.float32))
    stacked = stack_directions(iter([confined, second]))
    assert stacked.region.tolist() == [[0, 1, 0], [1, 1, 1]]
    chex.assert_trees_all_equal(stacked[0], confined)
    for invalid in ([], [first, stacked], [first, first.offset]):
        with pytest.raises(InputError, match="Directions of one shape"):
            stack_directions(invalid)
