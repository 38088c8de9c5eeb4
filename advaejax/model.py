"""AD-VAE as a frozen pytree, and the pure functions that run it."""

import dataclasses
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from advaejax.networks import Decoder, Trunk
from flamejax import InputError
from flamejax.errors import match_name
from flamejax.networks import (
    Params,
    apply_module,
    broadcast_batch_axes,
    broadcast_batch_shapes,
    map_batch_axes,
    on_any_mesh,
    require_count,
    require_images,
    require_shape,
    resize_area,
    summarize_network,
)
from flamejax.typechecks import check_types

Variant = Literal["plain", "drawing", "baseline"]
_SHARE_GAIN = 6  # Makes `params["share"]` learn as fast as the encoder that it tracks.
_HAIR_COLORS = ("black_hair", "blond_hair", "brown_hair", "gray_hair")


@dataclasses.dataclass(frozen=True)
class VAEConfig:
    """A model's architecture."""

    attributes: tuple[str, ...]
    variant: Variant = "plain"
    """With "drawing", the decoder is also conditioned on a line drawing. "baseline" is AC-VAE,
    whose decoder is trained on the labels instead of z_y."""
    widths: tuple[int, ...] = (192, 128, 64, 32)
    """Channels at 4 px, 8 px and so on, up to half the image resolution."""
    other_dim: int = 64
    """The dimension of z_o."""

    @property
    def size(self) -> int:
        return 4 << len(self.widths)


class VAE(struct.PyTreeNode):
    """An AD-VAE's architecture and weights, as `advaejax.load` returns them."""

    config: VAEConfig = struct.field(pytree_node=False)
    params: Params
    typical: jax.Array
    """The mean of the training labels, each -1 or +1: the prior mean of z_y."""

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.config.attributes

    __repr__ = summarize_network


class Code(NamedTuple):
    """A latent code."""

    attributes: jax.Array
    """z_y, `(..., attributes)`: about +1 for a present attribute, and -1 for an absent one."""
    other: jax.Array
    """z_o, `(..., other_dim)`: all other variation. With a drawing, background and lighting."""


class Posterior(NamedTuple):
    mean: Code
    log_std: Code


def _make_encoder(config: VAEConfig) -> Trunk:
    return Trunk(config.widths, 2 * (len(config.attributes) + config.other_dim))


def _make_drawing_branch(config: VAEConfig) -> Trunk:
    return Trunk(tuple(-(-width // 2) for width in config.widths), len(config.attributes))


@partial(jax.jit, static_argnames="config")
def init_vae(key: jax.Array, config: VAEConfig, typical: ArrayLike = 0.0) -> VAE:
    """Initialize a model with random weights."""
    keys = jax.random.split(key, 3)
    images = jnp.zeros((1, config.size, config.size, 3))
    variables = {"encoder": _make_encoder(config).init(keys[0], images)}
    feature_maps: Any = ()
    if config.variant == "drawing":
        branch = _make_drawing_branch(config)
        (_, feature_maps), variables["drawing"] = branch.init_with_output(keys[1], images[..., :1])
    latents = jnp.zeros((1, len(config.attributes) + config.other_dim))
    variables["decoder"] = Decoder(config.widths).init(keys[2], latents, feature_maps)
    params = {name: collections["params"] for name, collections in variables.items()}
    params["share"] = jnp.zeros((len(config.attributes), config.other_dim))
    return VAE(config, params, jnp.full(len(config.attributes), typical, jnp.float32))


def _apply_trunk(
    vae: VAE, trunk: Trunk, params: Params, images: jax.Array
) -> tuple[jax.Array, Any]:
    """Run `trunk` on images with any resolution and batch axes."""

    def apply_batch(batch: jax.Array) -> tuple[jax.Array, Any]:
        return apply_module(trunk, params, resize_area(batch, vae.config.size, vae.config.size))

    return map_batch_axes(apply_batch, images.shape[:-3], images)


def _compute_expected_label(vae: VAE, evidence: jax.Array) -> jax.Array:
    """Compute the mean of a label of -1 or +1. `evidence` is half the log-likelihood ratio."""
    prior = jnp.arctanh(jnp.clip(vae.typical, -0.99, 0.99))
    return jnp.tanh(evidence + jnp.broadcast_to(prior, evidence.shape))


def predict_other(vae: VAE, attributes: jax.Array) -> jax.Array:
    """Predict the component of the encoder's z_o outputs that z_y explains.

    The encoder subtracts it from z_o and the decoder adds it back. Reconstruction is then invariant
    to it, so the KL term can remove the attributes from z_o.
    """
    centered = attributes - jnp.broadcast_to(vae.typical, attributes.shape)
    return _SHARE_GAIN * centered @ vae.params["share"]


def read_images(vae: VAE, images: ArrayLike) -> tuple[Posterior, list[jax.Array]]:
    """Return q(z | x), before `predict_other` is subtracted, and the encoder's feature maps."""
    images = require_images("images", images)
    outputs, feature_maps = _apply_trunk(
        vae, _make_encoder(vae.config), vae.params["encoder"], images
    )
    halves = jnp.split(outputs, 2, -1)
    (evidence, other), log_stds = (jnp.split(x, [len(vae.attributes)], -1) for x in halves)
    mean = Code(_compute_expected_label(vae, evidence), other)
    return Posterior(mean, Code(*(x - 2 for x in log_stds))), feature_maps


def read_drawings(vae: VAE, drawings: ArrayLike) -> tuple[jax.Array, list[jax.Array]]:
    """Return the z_y predicted from `drawings`, and the drawing branch's feature maps."""
    if vae.config.variant != "drawing":
        raise InputError('This model reads no drawings. Use advaejax.load("faces-drawing").')
    line_masks = (1 - require_images("drawings", drawings, 1)) / 2
    evidence, feature_maps = _apply_trunk(
        vae, _make_drawing_branch(vae.config), vae.params["drawing"], line_masks
    )
    return _compute_expected_label(vae, evidence), feature_maps


@check_types
@jax.jit
@on_any_mesh
def classify(vae: VAE, images: ArrayLike) -> jax.Array:
    """Predict the attributes of aligned faces.

    Args:
        vae: The model.
        images: Aligned faces `(..., height, width, 3)`, at any resolution.

    Returns:
        Scores `(..., attributes)` from -1 to 1. Positive means present.

    Raises:
        InputError: If `images` are not RGB floats.
    """
    return read_images(vae, images)[0].mean.attributes


@check_types
@jax.jit
@on_any_mesh
def encode(vae: VAE, images: ArrayLike) -> Code:
    """Encode aligned faces.

    Args:
        vae: The model.
        images: Aligned faces `(..., height, width, 3)`, at any resolution.

    Returns:
        The most likely latent codes: z_y `(..., attributes)` and z_o `(..., other_dim)`.

    Raises:
        InputError: If `images` are not RGB floats.
    """
    attributes, other = read_images(vae, images)[0].mean
    if vae.config.variant == "baseline":  # Its decoder is trained only on -1 and +1.
        attributes = jnp.sign(attributes)
    return Code(attributes, other - predict_other(vae, attributes))


@check_types
@jax.jit
@on_any_mesh
def encode_drawing(vae: VAE, drawings: ArrayLike) -> Code:
    """Predict the default latent codes for decoding drawings.

    Args:
        vae: A drawing model.
        drawings: Lines of -1 on +1, `(..., size, size, 1)`.

    Returns:
        The predicted z_y `(..., attributes)`, and a z_o `(..., other_dim)` of zeros, which is the
        mean background and lighting.

    Raises:
        InputError: If `vae` is not a drawing model, or `drawings` are not one-channel floats.
    """
    attributes, _ = read_drawings(vae, drawings)
    return Code(attributes, jnp.zeros((*attributes.shape[:-1], vae.config.other_dim)))


@check_types
@jax.jit
@on_any_mesh
def decode(vae: VAE, code: Code, drawings: ArrayLike | None = None) -> jax.Array:
    """Decode latent codes. The batch axes of the arguments broadcast.

    Args:
        vae: The model.
        code: z_y `(..., attributes)` and z_o `(..., other_dim)`.
        drawings: Lines of -1 on +1, `(..., size, size, 1)`. Only for the drawing model, which
            requires them.

    Returns:
        Images `(..., size, size, 3)`, approximately in [-1, 1].

    Raises:
        InputError: If a shape is wrong, or `drawings` does not match the model's variant.
    """
    config, code = vae.config, _require_latent_shapes(vae, code)
    if drawings is None and config.variant == "drawing":
        raise InputError("This model decodes only with a drawing.")
    feature_maps = read_drawings(vae, drawings)[1] if drawings is not None else []
    shapes = {f"code.{name}": field.shape[:-1] for name, field in code._asdict().items()}
    shapes["drawings"] = feature_maps[0].shape[:-3] if feature_maps else ()
    batch_shape = broadcast_batch_shapes(**shapes)
    feature_maps = [broadcast_batch_axes(x, batch_shape, 3) for x in feature_maps]
    attributes, other = (broadcast_batch_axes(field, batch_shape, 1) for field in code)
    z = jnp.concatenate([attributes, other + predict_other(vae, attributes)], -1)
    decoder = partial(apply_module, Decoder(config.widths), vae.params["decoder"])
    return map_batch_axes(decoder, batch_shape, z, feature_maps)


def _require_latent_shapes(vae: VAE, code: Code) -> Code:
    return Code(
        require_shape("code.attributes", code.attributes, len(vae.attributes)),
        require_shape("code.other", code.other, vae.config.other_dim),
    )


@check_types
@jax.jit
@on_any_mesh
def set_attributes(vae: VAE, code: Code, /, **values: ArrayLike) -> Code:
    """Set dimensions of z_y by attribute name.

    Hair colors are mutually exclusive, so increasing one decreases those that are not in `values`.

    Args:
        vae: The model.
        code: z_y `(..., attributes)` and z_o `(..., other_dim)`.
        **values: -1 is absent, 1 is present, and 2 is pronounced. They broadcast against the batch
            axes of `code`, so a sweep is one call.

    Returns:
        `code` with the new z_y.

    Raises:
        InputError: If an attribute is unknown, or a shape is wrong or does not broadcast.
    """
    resolved = {match_name(name, vae.attributes, "attribute"): x for name, x in values.items()}
    code = _require_latent_shapes(vae, code)
    shapes = {name: jnp.shape(x) for name, x in resolved.items()}
    batch_shape = broadcast_batch_shapes(
        **{"code.attributes": code.attributes.shape[:-1]}, **shapes
    )
    z = jnp.broadcast_to(code.attributes, (*batch_shape, len(vae.attributes)))
    columns = {name: jnp.broadcast_to(x, batch_shape)[..., None] for name, x in resolved.items()}

    def make_mask(*names: str) -> jax.Array:
        return jnp.broadcast_to(jnp.array([name in names for name in vae.attributes]), z.shape)

    for name in columns.keys() & _HAIR_COLORS:
        z = jnp.where(make_mask(*_HAIR_COLORS), jnp.minimum(z, -jnp.minimum(columns[name], 1)), z)
    for name, column in columns.items():
        z = jnp.where(make_mask(name), column, z)
    return code._replace(attributes=z)


@check_types
@partial(jax.jit, static_argnames="count")
@on_any_mesh
def sample(key: jax.Array, vae: VAE, count: int) -> Code:
    """Sample latent codes.

    Args:
        key: The random key.
        vae: The model.
        count: The number of latent codes.

    Returns:
        z_y `(count, attributes)` equal to `vae.typical`, for `set_attributes` to change, and z_o
        `(count, other_dim)` from its prior.

    Raises:
        InputError: If `count` is negative.
    """
    require_count("count", count)
    other = jax.random.normal(key, (count, vae.config.other_dim))
    return Code(jnp.tile(vae.typical, (count, 1)), other)
