from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

import flamejax
from flamejax.latent import feature_distance
from flamejax.latent.inversion import compute_latent_std
from flamejax.metrics.frechet import frechet_distance
from flamejax.model import hash_mapping_network
from tests.helpers import assert_close, compute_relative_error, sample_normal


@pytest.fixture(scope="module")
def generator(model_4px):
    return model_4px.generator


@pytest.fixture(scope="module")
def problem(generator):
    """Target images, and a perturbation of their latent codes."""
    w = np.asarray(flamejax.map_latents(generator, sample_normal(3, 6)))
    return np.asarray(flamejax.synthesize(generator, w)), w + 0.3 * sample_normal(3, 2, 12)


def compute_error(generator, w, images):
    return compute_relative_error(flamejax.synthesize(generator, w), images)


def test_invert_recovers_perturbed_latents(generator, problem):
    images, start = problem
    refined = flamejax.invert(generator, images, start, 60, pull=0.0)
    assert compute_error(generator, refined, images) < compute_error(generator, start, images) / 4
    np.testing.assert_array_equal(flamejax.invert(generator, images, start, 0), start)


def test_latent_penalty_keeps_latents_near_initial_value(generator, problem):
    unpenalized, penalized = (
        flamejax.invert(generator, *problem, pull=penalty) for penalty in (0.0, 100.0)
    )
    assert (
        compute_relative_error(penalized, problem[1])
        < compute_relative_error(unpenalized, problem[1]) / 4
    )


def test_delta_penalty_reduces_variance_between_layers(generator, problem):
    images = problem[0]
    start = flamejax.map_latents(generator, sample_normal(3, 6)) + sample_normal(3, 1, 12) / 3
    refine = partial(flamejax.invert, generator, images, start, 60, pull=0.0)
    unpenalized, penalized = refine(offsets=0.0), refine(offsets=100.0)
    assert penalized.var(1).mean() < unpenalized.var(1).mean() / 20
    assert compute_error(generator, penalized, images) < compute_error(generator, start, images) / 2


def test_feature_distance_is_symmetric_bounded_and_per_image(model_with_discriminator):
    distance = jax.jit(Partial(feature_distance, model_with_discriminator.discriminator))
    a, b = sample_normal(2, 4, 8, 8, 3)
    distances = distance(a, b)
    assert ((distances > 0.01) & (distances <= 4)).all()
    np.testing.assert_allclose(distance(b, a), distances, atol=1e-6)
    np.testing.assert_allclose(
        distance(a, np.stack([b[0], *a[1:]])), [distances[0], 0, 0, 0], atol=1e-6
    )


def test_invert_is_independent_of_batch(generator, problem):
    batched = flamejax.invert(generator, *problem, 3)
    mapped = jax.jit(jax.vmap(flamejax.invert, (None, 0, 0, None)))(generator, *problem, 3)
    assert_close(mapped, batched, 1e-3)


def test_invert_accepts_distance_with_bound_arrays(generator, problem):
    images, start = problem
    red_distance = Partial(
        lambda weights, a, b: jnp.mean(((a - b) @ weights) ** 2, (1, 2)), jnp.eye(3)[0]
    )
    red_only = images * np.array([1, 0, 0], np.float32)
    rendered = flamejax.synthesize(
        generator, flamejax.invert(generator, red_only, start, distance=red_distance)
    )
    assert_close(rendered[..., 0], images[..., 0], 0.2)


def test_scalar_loss_with_sgd_takes_gradient_step(generator, problem):
    images, start = problem
    options = {"distance": lambda a, b: jnp.abs(a - b).mean(), "optimiser": optax.sgd(0.5)}
    update = flamejax.invert(generator, images, start, 1, **options) - start

    def sum_image_losses(w):
        return jnp.abs(flamejax.synthesize(generator, w) - images).mean((1, 2, 3)).sum()

    step = -0.5 * compute_latent_std(generator) ** 2 * jax.jit(jax.grad(sum_image_losses))(start)
    assert_close(update, step, 1e-3)


def test_invert_accepts_unreduced_loss_and_line_search(generator, problem):
    images, start = problem
    line_search = optax.chain(optax.sgd(1e3), optax.scale_by_backtracking_linesearch(20))
    w = flamejax.invert(generator, *problem, 5, distance=optax.l2_loss, optimiser=line_search)
    before, after = (compute_error(generator, x, images) for x in (start, w))
    assert after < 0.85 * before


def test_tune_reduces_error_and_preserves_latent_space(generator, problem):
    images, start = problem
    tuned = flamejax.tune(generator, images[0], start[0])
    assert (
        compute_error(tuned, start[0], images[0])
        < compute_error(generator, start[0], images[0]) / 3
    )
    assert hash_mapping_network(tuned) == hash_mapping_network(generator)


def test_frechet_distance_matches_closed_form():
    x = sample_normal(500, 4) * np.array([1, 2, 3, 4])
    x -= x.mean(0)
    assert frechet_distance(x, 2 * x + 3) == pytest.approx(4 * 9 + x.var(0, ddof=1).sum())
