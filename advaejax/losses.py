"""The paper's objective: reconstruction + sum_i alpha_i KL(z_y^i) + beta KL(z_o)."""

from functools import partial

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from advaejax.model import VAE, Code, decode, predict_other, read_drawings, read_images
from advaejax.networks import normalize
from flamejax import InputError
from flamejax.networks import on_any_mesh, require_images, require_shape
from flamejax.typechecks import check_types

ALPHA, BETA, SIGMA, FEATURES = 2.0, 2.0, 0.15, 600.0
_ROUGHNESS_PENALTY = 0.9


def compute_gaussian_kl(
    mean: jax.Array, log_std: jax.Array, prior_mean: ArrayLike, prior_std: ArrayLike
) -> jax.Array:
    """Compute KL(N(mean, std^2) || N(prior_mean, prior_std^2)) for each dimension."""
    log_ratio = log_std - jnp.log(prior_std)
    return (jnp.exp(2 * log_ratio) + ((mean - prior_mean) / prior_std) ** 2 - 1) / 2 - log_ratio


@check_types
@partial(jax.jit, static_argnames="features")
@on_any_mesh
def loss(
    keys: jax.Array,
    vae: VAE,
    images: jax.Array,
    labels: jax.Array,
    drawings: jax.Array | None = None,
    *,
    alpha: ArrayLike = ALPHA,
    beta: ArrayLike = BETA,
    sigma: ArrayLike = SIGMA,
    features: float = FEATURES,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Compute the training loss.

    Args:
        keys: A random key for each example, to sample its latent code.
        vae: The model.
        images: `(n, size, size, 3)`, at the model's resolution.
        labels: `(n, attributes)`, positive where an attribute is present.
        drawings: `(n, size, size, 1)`, for the drawing model.
        alpha: The weight of each attribute's KL term: a scalar, or `(attributes,)`.
        beta: The weight of z_o's KL term.
        sigma: The standard deviation of z_y's prior: a scalar, or `(attributes,)`.
        features: The weight of the error in the encoder's feature maps, which reduces blur. 0 gives
            the paper's loss.

    Returns:
        The loss `(n,)`, and the metrics "squared_error", "kl_other" and "accuracy", each `(n,)`.

    Raises:
        InputError: If a shape is wrong, the batch is empty, or `drawings` does not match the
            model's variant.
    """
    size, images = vae.config.size, require_images("images", images)
    labels = require_shape("labels", labels, len(vae.attributes))
    if labels.ndim != 2 or images.shape != (len(labels), size, size, 3) or not len(labels):
        raise InputError(
            f"`images` and `labels` must be (n, {size}, {size}, 3) and (n, attributes), with n "
            f"at least 1, but are {images.shape} and {labels.shape}."
        )
    y = jnp.where(labels > 0, 1.0, -1.0)
    alpha, sigma = jnp.broadcast_to(alpha, y.shape), jnp.broadcast_to(sigma, y.shape)
    (mean, log_std), feature_maps = read_images(vae, images)
    noise = jax.vmap(lambda key: jax.random.normal(key, (y.shape[1] + vae.config.other_dim,)))(keys)
    noise_y, noise_o = jnp.split(noise * jnp.exp(jnp.concatenate(log_std, 1)), [y.shape[1]], 1)
    z_y = y if vae.config.variant == "baseline" else mean.attributes + noise_y
    mean_o = mean.other - predict_other(vae, z_y)
    outputs = decode(vae, Code(z_y, mean_o + noise_o), drawings)

    kl_y = compute_gaussian_kl(mean.attributes, log_std.attributes, y, sigma)
    kl_o = compute_gaussian_kl(mean_o, log_std.other, 0.0, 1.0).sum(1)
    squared_error = jnp.mean((outputs - images) ** 2, (1, 2, 3))
    losses = squared_error * images[0].size / 2 + jnp.sum(alpha * kl_y, 1) + beta * kl_o
    if features:
        losses += features * _compute_feature_loss(vae, outputs, feature_maps)
    if drawings is not None:  # The z_y predicted from the drawing has the same prior.
        predicted, _ = read_drawings(vae, drawings)
        losses += jnp.sum(alpha * ((predicted - y) / sigma) ** 2, 1) / 2
    accuracy = jnp.mean(mean.attributes * y > 0, 1)
    return losses, {"squared_error": squared_error, "kl_other": kl_o, "accuracy": accuracy}


def _compute_feature_loss(vae: VAE, outputs: jax.Array, targets: list[jax.Array]) -> jax.Array:
    """Compute the feature loss, with the encoder frozen so that its features cannot collapse.

    The roughness penalty stops the decoder from matching hair texture with a fine grid artifact.
    """
    pairs = zip(read_images(stop_gradient(vae), outputs)[1], stop_gradient(targets), strict=True)
    errors = [(normalize(a) - normalize(b)) ** 2 for a, b in pairs]
    errors += [_ROUGHNESS_PENALTY * jnp.abs(jnp.diff(outputs, 2, axis)) for axis in (1, 2)]
    return jnp.stack([error.mean((1, 2, 3)) for error in errors]).sum(0)
