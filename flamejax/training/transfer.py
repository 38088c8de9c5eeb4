"""Give a trained backbone a head for a generator, as the initialization for training."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.batching import choose_batch_size, map_batches
from flamejax.errors import InputError
from flamejax.latent.spaces import sample_w
from flamejax.networks.encoder import Encoder
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.resnet import (
    BOTTLENECK_RATE,
    ResNetConfig,
    SpatialResNetConfig,
    extract_resnet_features,
    pool_features,
)

_SAMPLES_PER_FEATURE, _MAX_SAMPLES = 16, 20_000
_RIDGE_PENALTY = 0.1  # Relative to the features' mean variance. Chosen on held-out samples.


def transfer_encoder(encoder: Encoder, generator: Generator) -> Encoder:
    """Refit the head of `encoder` by ridge regression on images from `generator`.

    The new head outputs the same latent code for every layer.
    """
    config = encoder.config
    if not isinstance(config, ResNetConfig):
        raise InputError("Only a masked ResNet encoder can be transferred to another generator.")
    w = sample_w(generator, min(_SAMPLES_PER_FEATURE * config.feature_count, _MAX_SAMPLES))
    batch_size = choose_batch_size(generator.config.size, len(w))
    features = map_batches(_extract_features, (generator, encoder), batch_size)(w)
    mean = features.mean(0, np.float64)
    centered = features - mean
    covariance = centered.T @ centered
    ridge = _RIDGE_PENALTY * covariance.diagonal().mean() * np.eye(len(mean))
    kernel = np.linalg.solve(covariance + ridge, centered.T @ w)

    layer_count, dim = code_shape = generator.config.code_shape
    config, params = dataclasses.replace(config, code_shape=code_shape), dict(encoder.params)
    bias = w.mean(0) - mean @ kernel
    if isinstance(config, SpatialResNetConfig):
        # The bottleneck holds the predictions' principal components, each with unit variance.
        config = dataclasses.replace(config, rank=min(config.rank, dim, len(mean)))
        _, stds, basis = np.linalg.svd(centered @ kernel / np.sqrt(len(w)), full_matrices=False)
        stds, basis = stds[: config.rank] + 1e-3 * stds[0], basis[: config.rank]
        projection = kernel @ basis.T / stds[None] / BOTTLENECK_RATE
        params["bottleneck"] = {
            "kernel": jnp.asarray(projection * np.sqrt(len(mean))),
            "bias": jnp.asarray(-mean @ projection),
        }
        kernel, bias = stds[:, None] * basis, w.mean(0)
    params["head"] = {"kernel": jnp.tile(kernel, layer_count), "bias": jnp.tile(bias, layer_count)}
    return Encoder(config, params)


def _extract_features(networks: tuple[Generator, Encoder], w: jax.Array) -> jax.Array:
    generator, encoder = networks
    assert isinstance(encoder.config, ResNetConfig)
    latents = jnp.repeat(w[:, None], generator.config.code_shape[0], 1)
    images = synthesize(generator, latents).clip(-1, 1)
    maps = extract_resnet_features(encoder.config, encoder.params, images)
    return pool_features(encoder.config, maps[-1])
