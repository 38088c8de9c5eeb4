"""Infer from their values whether latent codes are in a generator's Z or W space."""

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.networks.generator import Generator, map_latents


def sample_w(generator: Generator, count: int = 1000) -> np.ndarray:
    """Sample W latent codes `(count, dim)` with a fixed seed, uniformly over the classes."""
    config = generator.config
    z = jax.random.normal(jax.random.key(0), (count, config.z_dim))
    label = jnp.arange(count) % config.classes if config.classes else None
    return np.asarray(map_latents(generator, z, 1.0, label)[:, 0])


def is_standard_normal(generator: Generator, latents: np.ndarray) -> bool:
    """Return whether `latents` `(count, z_dim)` are standard normal, and unlikely in W.

    A W latent code inverted from a photo can be an outlier, so a low likelihood in W is not enough:
    the norm must also be that of a standard normal, and the projection onto the mean of W small.
    """
    dim = latents.shape[1]
    if dim != generator.config.code_shape[1]:
        return True
    w, latents = sample_w(generator), latents[:1000].astype(np.float64)
    mean, variance = w.mean(0), w.var(0) + 1e-12
    # Both statistics are within 4 of zero for all but 1 in 10,000 standard normal vectors.
    norm_score = (np.linalg.norm(latents, axis=1) - np.sqrt(dim)) * np.sqrt(2)
    mean_projection = latents @ mean / np.linalg.norm(mean)
    nll_in_w = ((latents - mean[None]) ** 2 / variance[None]).sum(1) + np.log(variance).sum()
    is_z = (np.abs(norm_score) < 4) & (mean_projection < 4) & ((latents**2).sum(1) < nll_in_w)
    return bool(is_z.mean() > 0.5)
