"""AD-VAE's pure functions and its loss."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import advaejax
from advaejax.losses import compute_gaussian_kl
from advaejax.model import VAEConfig, init_vae, read_images
from tests.helpers import assert_close, compute_relative_error, init_random_weights, sample_normal

NAMES = ("smiling", "black_hair", "blond_hair")
IMAGES = np.tanh(sample_normal(4, 16, 16, 3))
LABELS = np.sign(sample_normal(4, 3))
KEYS = jax.random.split(jax.random.key(0), 4)


def make_vae(variant="plain"):
    return init_random_weights(init_vae, VAEConfig(NAMES, variant, (6, 4), 2), 0.3)


@pytest.mark.parametrize(("center", "sigma"), [(1, 0.15), (-1, 0.5), (0, 1)])
def test_kl_matches_monte_carlo(center, sigma):
    mean, log_std = sample_normal(6) / 2, sample_normal(6, seed=1) / 2 - 1
    q, p = stats.norm(mean, np.exp(log_std)), stats.norm(center, sigma)
    z = q.rvs((200_000, 6), random_state=0)
    estimate = np.mean(q.logpdf(z) - p.logpdf(z), 0)
    np.testing.assert_allclose(compute_gaussian_kl(mean, log_std, center, sigma), estimate, 0.02)


def test_loss_applies_per_attribute_alpha_and_sigma():
    vae, alpha, sigma = make_vae(), np.array([1.0, 0, 5]), np.array([0.2, 0.3, 0.6])
    vae = vae.replace(params=vae.params | {"share": np.zeros((3, 2), np.float32)})
    loss = jax.jit(advaejax.loss, static_argnames="features")
    total, metrics = loss(KEYS, vae, IMAGES, LABELS, alpha=alpha, beta=3.0, sigma=sigma, features=0)
    (mean, log_std), _ = jax.device_get(jax.jit(read_images)(vae, IMAGES))

    def estimate_kl(index, prior):
        q = stats.norm(mean[index], np.exp(log_std[index]))
        z = q.rvs((50_000, *mean[index].shape), random_state=0)
        return np.mean(q.logpdf(z) - prior.logpdf(z), 0)

    kls = estimate_kl(0, stats.norm(LABELS, sigma)) @ alpha + 3 * estimate_kl(1, stats.norm()).sum(
        1
    )
    np.testing.assert_allclose(total - metrics["squared_error"] * 16 * 16 * 3 / 2, kls, 0.01)


def test_only_baseline_decoder_depends_on_labels():
    @jax.jit
    def compute_errors(vae, labels):
        return advaejax.loss(KEYS, vae, IMAGES, labels, features=0)[1]["squared_error"]

    for variant, is_equal in (("plain", True), ("baseline", False)):
        vae = make_vae(variant)
        assert np.array_equal(compute_errors(vae, LABELS), compute_errors(vae, -LABELS)) == is_equal


def test_batch_axes_broadcast_and_images_are_independent():
    vae, drawings = make_vae("drawing"), np.sign(IMAGES[..., :1])
    code = advaejax.encode(vae, IMAGES[:, None])
    swept = advaejax.set_attributes(vae, code, Smiling=jnp.array([-1.0, 0, 2]))
    images = advaejax.decode(vae, swept, drawings[:, None])
    assert images.shape == (4, 3, 16, 16, 3)
    single = advaejax.set_attributes(vae, advaejax.encode(vae, IMAGES[1]), smiling=2)
    assert_close(advaejax.decode(vae, single, drawings[1]), images[1, 2], 1e-5)
    assert compute_relative_error(advaejax.decode(vae, single, drawings[2]), images[1, 2]) > 1e-2


def test_set_attributes_changes_one_dimension_except_exclusive_hair_colors():
    vae, code = make_vae(), advaejax.Code(jnp.array([0.3, 0.9, -0.8]), jnp.ones(2))

    def get_attributes(**values):
        changed = advaejax.set_attributes(vae, code, **values)
        chex.assert_trees_all_equal(changed.other, code.other)
        return pytest.approx(changed.attributes.tolist())

    assert get_attributes(smiling=-1) == [-1, 0.9, -0.8]
    assert get_attributes(blond_hair=2) == [0.3, -1, 2]
    assert get_attributes(blond_hair=-1) == [0.3, 0.9, -1]
    assert get_attributes(blond_hair=1, black_hair=1) == [0.3, 1, 1]


def test_samples_follow_prior():
    vae = make_vae()
    code = advaejax.sample(jax.random.key(1), vae, 2000)
    assert stats.kstest(code.other.ravel(), "norm").pvalue > 0.01
    np.testing.assert_array_equal(code.attributes[7], vae.typical)


def test_invalid_arguments_raise():
    code = advaejax.Code(jnp.zeros(3), jnp.zeros(2))
    with pytest.raises(ValueError, match="Did you mean 'smiling'"):
        advaejax.set_attributes(make_vae(), code, smilng=1)
    with pytest.raises(ValueError, match="only with a drawing"):
        advaejax.decode(make_vae("drawing"), code)
    with pytest.raises(ValueError, match="reads no drawings"):
        advaejax.decode(make_vae(), code, IMAGES[0, ..., :1])
