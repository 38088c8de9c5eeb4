"""Sample new styles of an attribute from a few given ones (FLAME, section 3.3)."""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.latent.directions import (
    Direction,
    compute_principal_direction,
    dot,
    einsum,
    merge_regions,
    normalize,
    require_compatible,
    safe_rsqrt,
    with_region,
)
from flamejax.networks import checks
from flamejax.networks.cpu.dispatch import multiply_with_huge_pages
from flamejax.networks.sharding import on_any_mesh
from flamejax.typechecks import check_types

SPREAD = 0.35  # The paper samples each style's weight from (-SPREAD, SPREAD).
_MIN_COSINE = 0.25  # A style's cosine similarity with the center is clamped to this minimum.
_STRENGTH_JITTER = 0.1

SamplingMethod = Literal["tangent", "convex", "strength"]


class StyleManifold(struct.PyTreeNode):
    """Styles of an attribute, on the tangent plane of the unit sphere at their center."""

    styles: Direction
    """The directions that it was fitted to, with a leading styles axis."""
    center: Direction
    """Their principal direction, v*, with the union of their regions."""
    tangents: jax.Array
    """`(styles, layers, dim)`: from the center to each style on the plane, u_k."""

    def __repr__(self) -> str:
        return f"StyleManifold(styles={self.styles!r})"


@check_types
def fit_style_manifold(directions: Direction) -> StyleManifold:
    """Fit a manifold to several styles of one attribute.

    Args:
        directions: Stacked directions `(styles, layers, dim)` that each add the attribute.

    Returns:
        The manifold, for `sample_styles`.

    Raises:
        InputError: If `directions` has another shape, is empty, or contains NaN or infinity.
    """
    if len(shape := directions.vector.shape) != 3 or not shape[0]:
        raise InputError(f"`directions` must be a stack (styles, layers, dim), but are {shape}.")
    checks.require_finite(directions=directions.vector)
    return _fit_manifold(directions)


@jax.jit
@on_any_mesh
def _fit_manifold(directions: Direction) -> StyleManifold:
    center = compute_principal_direction(directions.vector).vector
    cosines = dot(directions.vector, center[None])[:, None, None]
    # v_k / cosine - v*, clamped because it diverges for a style that is orthogonal to v*.
    tangents = (directions.vector - cosines * center[None]) / jnp.maximum(cosines, _MIN_COSINE)
    regions = merge_regions(directions)
    region = None if regions is None else regions.max(0)
    return StyleManifold(
        directions, Direction(center, jnp.median(directions.scale), region), tangents
    )


@check_types
def sample_styles(
    key: jax.Array,
    manifold: StyleManifold,
    count: int,
    spread: ArrayLike = SPREAD,
    *,
    method: SamplingMethod = "tangent",
) -> Direction:
    """Sample new styles from a manifold.

    For a given `key`, the style at each index does not depend on `count`.

    Args:
        key: A random key.
        manifold: From `fit_style_manifold`.
        count: The number of styles.
        spread: The bound on each tangent's weight. Higher values give more diverse and less
            reliable styles.
        method: "tangent" is FLAME. Its two baselines are "convex", a convex combination of the
            given styles, and "strength", which varies only the center's strength, by `spread`.

    Returns:
        A direction whose `vector` is `(count, layers, dim)`.

    Raises:
        InputError: If `method` is unknown or `count` is not a non-negative integer.
    """
    if method not in ("tangent", "convex", "strength"):
        raise InputError(f"The method must be tangent, convex or strength, but is {method!r}.")
    checks.require_count("count", count)
    weights, basis, scale, region = _sample_weights(key, manifold, count, spread, method)
    vector = multiply_with_huge_pages(weights, basis)
    return Direction(_combine_basis(weights, basis) if vector is None else vector, scale, region)


@partial(jax.jit, static_argnames=("count", "method"))
@partial(on_any_mesh, batched=False)
def _sample_weights(
    key: jax.Array, manifold: StyleManifold, count: int, spread: jax.Array, method: SamplingMethod
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array | None]:
    """Return each new style's weights, the basis that they combine, and the scales and regions."""
    center, shape = manifold.center, manifold.styles.scale.shape
    basis = {
        "tangent": jnp.concatenate([center.vector[None], manifold.tangents]),
        "convex": manifold.styles.vector,
        "strength": center.vector[None],
    }[method]
    gram = dot(basis[:, None], basis[None])  # Gives a combination's norm without computing it.

    def sample_style(index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        weights_key, scale_key = jax.random.split(jax.random.fold_in(key, index))
        weights, jitter = jnp.ones(1), spread if method == "strength" else _STRENGTH_JITTER
        if method == "convex":
            weights = jax.random.dirichlet(weights_key, jnp.ones(shape))
        elif method == "tangent":
            tangent_weights = jax.random.uniform(weights_key, shape, minval=-1, maxval=1) * spread
            weights = jnp.concatenate([weights, tangent_weights])
        weights *= safe_rsqrt(einsum("k,kj,j->", weights, gram, weights))
        scale = center.scale * (1 + jitter * jax.random.uniform(scale_key, minval=-1, maxval=1))
        return weights, scale, center.region

    weights, scale, region = jax.vmap(sample_style)(jnp.arange(count))
    return weights, basis, scale, region


@jax.jit
@partial(on_any_mesh, batched=False)
def _combine_basis(weights: jax.Array, basis: jax.Array) -> jax.Array:
    return einsum("nk,kld->nld", weights, basis)


@check_types
@jax.jit
@on_any_mesh
def interpolate_styles(start: Direction, end: Direction, fraction: ArrayLike) -> Direction:
    """Interpolate between two styles, renormalizing so that the strength does not drop midway.

    Args:
        start: The style at `fraction` 0.
        end: The style at `fraction` 1.
        fraction: The interpolation weight, `(...)`. The leading axes of all arguments broadcast.

    Returns:
        A direction whose `vector` is `(..., layers, dim)`.

    Raises:
        InputError: If the latent shapes of `start` and `end` differ, or their leading axes do not
            broadcast.
    """

    def lerp(a: jax.Array, b: jax.Array, t: jax.Array) -> jax.Array:
        a, b, t = jnp.broadcast_arrays(a, b, t)
        return a + t * (b - a)

    require_compatible(start=start, end=end)
    fraction = jnp.asarray(fraction)
    vector = normalize(lerp(start.vector, end.vector, fraction[..., None, None]))[0]
    region = merge_regions(start * (1 - fraction), end * fraction)
    return with_region(Direction(vector, lerp(start.scale, end.scale, fraction)), region)
