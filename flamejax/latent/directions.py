"""Estimate edit directions from a few pairs of latent codes (FLAME, section 3.2)."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from flamejax.errors import InputError
from flamejax.networks import checks
from flamejax.networks.cpu.dispatch import map_chunks_on_cpu
from flamejax.networks.sharding import on_any_mesh
from flamejax.typechecks import check_types

Layers = Sequence[int] | ArrayLike | None
einsum = partial(jnp.einsum, precision="highest")  # Accelerators default to lower precision.


class Direction(struct.PyTreeNode):
    """An edit in W+. Its fields may share leading axes, to hold a batch of edits.

    Directions add, subtract and scale as their offsets do, and leading axes broadcast:

    >>> a, b = (Direction.from_offset(jnp.array([row])) for row in ([3.0, 0], [0, 2.0]))
    >>> print((a - 2 * b).offset.round(), (a * jnp.arange(5)).scale.shape)
    [[ 3. -4.]] (5,)
    """

    vector: jax.Array
    """`(..., layers, dim)`: of unit norm, and zero outside the edit's layers."""
    scale: jax.Array
    """`(...)`: the norm of the offset at strength 1."""
    region: jax.Array | None = None
    """`(..., classes)`: non-zero for the segmentation classes that the edit may change in a photo.
    `None` means the whole crop box.
    """

    __array_ufunc__ = None  # Makes NumPy defer `array * direction` to `__rmul__`.

    @classmethod
    def from_offset(cls, offset: ArrayLike) -> "Direction":
        """Return the direction that adds `offset`, `(..., layers, dim)`, at strength 1."""
        return cls(*normalize(checks.require_shape("offset", offset, "layers", "dim")))

    @property
    def offset(self) -> jax.Array:
        """`(..., layers, dim)`: the offset that strength 1 adds to a latent code."""
        return self.vector * self.scale[..., None, None]

    @property
    def mask(self) -> jax.Array:
        """`(..., layers, 1)`: true for the layers that the edit changes."""
        return (self.vector != 0).any(-1, keepdims=True)

    @property
    def layers(self) -> list[int]:
        """The indices of the layers that the edit changes. Not available under `jit`."""
        return np.unique(np.nonzero(np.asarray(self.vector))[-2]).tolist()

    def take(self, index: int | slice | ArrayLike) -> "Direction":
        """Index the first leading axis. This is `direction[index]`."""
        count = len(self)
        values = None if isinstance(index, slice) else checks.get_concrete_value(index)
        if (
            values is not None
            and values.dtype != bool
            and ((values < -count) | (values >= count)).any()
        ):
            raise IndexError(f"Index {index} is out of range for {count} directions.")
        return _take_directions(self, jnp.arange(count)[index if values is None else values])

    __getitem__ = take

    def __len__(self) -> int:
        if not jnp.ndim(self.scale):
            raise TypeError("A single Direction has no length. Batch some with stack_directions.")
        return len(self.scale)

    def __iter__(self) -> Iterator["Direction"]:
        return map(self.take, range(len(self)))

    def __bool__(self) -> bool:
        return True  # Python would otherwise call `__len__`.

    def __repr__(self) -> str:
        shapes = (f"{name}={getattr(x, 'shape', x)}" for name, x in vars(self).items())
        return f"Direction({', '.join(shapes)})"

    def __add__(self, other: "Direction") -> "Direction":
        if isinstance(other, int) and other == 0:  # The initial value of `sum`.
            return self
        return _add_directions(self, other) if isinstance(other, Direction) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: "Direction") -> "Direction":
        return self + -other

    def __neg__(self) -> "Direction":
        return self * -1

    def __mul__(self, factor: ArrayLike) -> "Direction":
        if isinstance(factor, Direction):
            return NotImplemented
        return _scale_direction(self, jnp.asarray(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> "Direction":
        return self * (1 / jnp.asarray(divisor))


@check_types
def stack_directions(directions: Iterable[Direction]) -> Direction:
    """Stack directions along a new first axis.

    Args:
        directions: Directions of one shape. If only some have a region, the others get the region
            of all classes, which also means the whole crop box.

    Returns:
        A direction whose `vector` is `(count, ..., layers, dim)`.

    Raises:
        InputError: If there is no direction, or their shapes differ.
    """
    members = list(directions)
    shapes = {x.vector.shape if isinstance(x, Direction) else type(x).__name__ for x in members}
    if len(shapes) != 1 or not isinstance(members[0], Direction):
        raise InputError(f"`directions` must be Directions of one shape, not {shapes or 'empty'}.")
    regions = [x.region for x in members if x.region is not None]
    full_region = jnp.ones(regions[0].shape[-1]) if regions else None
    members = [with_region(x, full_region if x.region is None else x.region) for x in members]
    return jax.tree.map(lambda *fields: jnp.stack(fields), *members)


def with_region(direction: Direction, region: jax.Array | None) -> Direction:
    """Return `direction` with `region`, broadcast to its leading axes."""
    if region is not None:
        region = jnp.broadcast_to(region, (*jnp.shape(direction.scale), region.shape[-1]))
    return direction.replace(region=region)


def require_compatible(**directions: Direction) -> None:
    """Raise `InputError` if latent shapes differ or leading axes do not broadcast."""
    latent_shape = next(iter(directions.values())).vector.shape[-2:]
    for name, direction in directions.items():
        checks.require_latents(name, direction.vector, latent_shape)
    checks.broadcast_batch_shapes(**{name: x.vector.shape[:-2] for name, x in directions.items()})


def merge_regions(*directions: Direction) -> jax.Array | None:
    """Return the union of the regions, excluding those of directions whose scale is zero."""
    regions = []
    for direction in directions:
        if direction.region is None:
            return None
        region, scale = jnp.broadcast_arrays(direction.region, direction.scale[..., None])
        regions.append(jnp.where(scale == 0, 0, jnp.abs(region)))
    return jnp.stack(jnp.broadcast_arrays(*regions)).max(0)


@jax.jit
@on_any_mesh
def _take_directions(direction: Direction, indices: jax.Array) -> Direction:
    return jax.tree.map(lambda field: field[indices], with_region(direction, direction.region))


@jax.jit
@on_any_mesh
def _add_directions(a: Direction, b: Direction) -> Direction:
    require_compatible(first=a, second=b)
    offset = jnp.add(*jnp.broadcast_arrays(a.offset, b.offset))
    return with_region(Direction.from_offset(offset), merge_regions(a, b))


@jax.jit
@on_any_mesh
def _scale_direction(direction: Direction, factor: jax.Array) -> Direction:
    """Multiply `vector` by the sign and `scale` by the magnitude, preserving the gradient at 0."""
    scale, factor = jnp.broadcast_arrays(direction.scale, factor)
    sign = jnp.where(factor < 0, -1, 1)
    vector = jnp.multiply(*jnp.broadcast_arrays(direction.vector, sign[..., None, None]))
    return with_region(Direction(vector, scale * sign * factor), direction.region)


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute the inner product of latent codes over their last two axes."""
    return einsum("...ld,...ld->...", a, b)


def normalize(latents: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return unit-norm `latents` and their norms. Zero maps to zero, with a finite gradient."""
    squared_norm = jnp.sum(latents**2, (-2, -1))
    inverse_norm = safe_rsqrt(squared_norm)
    return latents * inverse_norm[..., None, None], squared_norm * inverse_norm


def compute_principal_direction(latents: jax.Array) -> Direction:
    """Compute the first right singular vector of `(..., count, layers, dim)`, each normalized.

    Its sign agrees with the weighted majority of `latents`, and its scale is their median absolute
    projection onto it. All but the last step use the small count-by-count Gram matrix, whose first
    singular vector gives the weights of the linear combination.
    """
    flat = jax.lax.collapse(latents, -2)
    gram = einsum("...ik,...jk->...ij", flat, flat)
    inverse_norms = safe_rsqrt(jnp.diagonal(gram, axis1=-2, axis2=-1))
    cosines = gram * inverse_norms[..., None] * inverse_norms[..., None, :]
    weights = _compute_singular_vector(cosines)
    weights *= jnp.where(weights.sum(-1, keepdims=True) < 0, -inverse_norms, inverse_norms)
    weights *= safe_rsqrt(einsum("...i,...ij,...j->...", weights, gram, weights))[..., None]
    projections = jnp.abs(einsum("...ij,...j->...i", gram, weights))
    projections = jnp.where(inverse_norms == 0, jnp.nan, projections)
    vector = einsum("...i,...ik->...k", weights, flat).reshape(latents[..., 0, :, :].shape)
    return Direction(vector, jnp.nan_to_num(jnp.nanmedian(projections, -1)))


def safe_rsqrt(x: jax.Array) -> jax.Array:
    """Compute `1 / sqrt(x)`, except that zero maps to zero, with a finite gradient."""
    return jnp.where(x == 0, 0, jax.lax.rsqrt(jnp.where(x == 0, 1, x)))


@jax.custom_jvp
def _compute_singular_vector(gram: jax.Array) -> jax.Array:
    return jnp.linalg.svd(gram)[0][..., 0]


@_compute_singular_vector.defjvp
def _compute_singular_vector_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Differentiate only the first vector. JAX's rule is NaN if any singular values coincide."""
    vectors, values, _ = jnp.linalg.svd(primals[0])
    gaps = values[..., :1] - values
    coefficients = einsum("...ik,...ij,...j->...k", vectors, tangents[0], vectors[..., 0])
    coefficients /= jnp.where(gaps > 0, gaps, jnp.inf)
    return vectors[..., 0], einsum("...ik,...k->...i", vectors, coefficients)


def make_layer_mask(layers: Layers, layer_count: int) -> jax.Array:
    """Make a mask `(layer_count, 1)` from indices or booleans. `None` selects every layer."""
    layers = range(layer_count) if layers is None else layers
    values = checks.get_concrete_value(layers)
    selection = jnp.asarray(layers) if values is None else values
    if not selection.size or (values is not None and values.dtype == bool and not values.any()):
        raise InputError(f"`layers` must select at least one layer from 0 to {layer_count - 1}.")
    if selection.dtype != bool:
        checks.require_indices("layers", selection, layer_count)
        return jnp.isin(jnp.arange(layer_count), selection)[:, None]
    if selection.shape not in ((layer_count,), (layer_count, 1)):
        raise InputError(
            f"`layers` as booleans must have shape ({layer_count},), not {selection.shape}."
        )
    return jnp.reshape(selection, (layer_count, 1))


def _require_pairs(w_with: ArrayLike, w_without: ArrayLike) -> tuple[jax.Array, jax.Array]:
    hint = "Add the pairs axis with w[None], or the layers axis with w[..., None, :]."
    w_with = checks.require_shape("w_with", w_with, "pairs", "layers", "dim", fix=hint)
    w_without = jnp.asarray(w_without)
    if w_with.shape != w_without.shape:
        shapes = f"{w_with.shape} and {w_without.shape}"
        raise InputError(f"`w_with` and `w_without` must have one shape, but have {shapes}.")
    return w_with, w_without


def _subtract_pairs(w_with: jax.Array, w_without: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(jnp.broadcast_to(mask, w_with.shape), w_with - w_without, 0)


@check_types
def estimate_direction(w_with: ArrayLike, w_without: ArrayLike, layers: Layers = None) -> Direction:
    """Estimate the direction from latent codes without an attribute to latent codes with it.

    Strength 1 is the pairs' median difference along the direction. Identical pairs are ignored, and
    if all are identical the direction is zero.

    Args:
        w_with: `(..., pairs, layers, dim)`. Leading axes give a batch of directions.
        w_without: The other latent code of each pair, of the same shape.
        layers: The indices of the layers that the edit may change, such as `range(7)`, or a
            boolean for each layer. The default is all layers.

    Returns:
        A direction whose `vector` is `(..., layers, dim)`, without a region.

    Raises:
        InputError: If the shapes are invalid or differ, there is no pair, `layers` is empty or out
            of range, or a difference in `layers` is not finite or overflows when squared.

    >>> without = jnp.zeros((3, 1, 2))
    >>> direction = estimate_direction(jnp.array([[[1.0, 0]], [[2, 0]], [[9, 0]]]), without)
    >>> print(direction.vector.round(3), direction.scale.round(3))
    [[1. 0.]] 2.0
    """
    w_with, w_without = _require_pairs(w_with, w_without)
    if not w_with.shape[-3]:
        raise InputError(f"A direction needs a pair, but `w_with` has shape {w_with.shape}.")
    direction = _estimate_direction(w_with, w_without, make_layer_mask(layers, w_with.shape[-2]))
    # NaN propagates to the vector, which is cheaper to check than the pairs.
    vector = checks.get_concrete_value(direction.vector)
    if vector is not None and not np.isfinite(vector).all():
        checks.require_finite(w_with=w_with, w_without=w_without)
        raise InputError("The pairs' differences are too large to square in float32.")
    return direction


@jax.jit
@on_any_mesh
def _estimate_direction(w_with: jax.Array, w_without: jax.Array, mask: jax.Array) -> Direction:
    def estimate_chunk(mask: jax.Array, *pairs: jax.Array) -> Direction:
        return compute_principal_direction(_subtract_pairs(pairs[0], pairs[1], mask))

    if w_with.ndim > 3:
        return map_chunks_on_cpu(estimate_chunk, 8, mask, w_with, w_without)
    return estimate_chunk(mask, w_with, w_without)


@check_types
@jax.jit
@on_any_mesh
def apply_direction(w: ArrayLike, direction: Direction, strength: ArrayLike = 1.0) -> jax.Array:
    """Move latent codes along a direction.

    Args:
        w: Latent codes `(..., layers, dim)`.
        direction: The edit.
        strength: The multiplier of `direction.offset`, `(...)`.

    Returns:
        `w + strength * direction.offset`, `(..., layers, dim)`.

    Raises:
        InputError: If the latent shapes differ or the leading axes do not broadcast.

    The leading axes of all three arguments broadcast, so a sweep is one call:

    >>> up = Direction.from_offset(jnp.ones((18, 512)))
    >>> apply_direction(jnp.zeros((4, 1, 18, 512)), up, jnp.linspace(-1, 1, 5)).shape
    (4, 5, 18, 512)
    """
    offset, strength = direction.offset, jnp.asarray(strength)
    w = checks.require_latents("w", w, offset.shape[-2:])
    checks.broadcast_batch_shapes(
        w=w.shape[:-2], direction=offset.shape[:-2], strength=strength.shape
    )
    operands = w, offset, strength[..., None, None]
    w, offset, strength = jnp.broadcast_arrays(*operands)
    return w + strength * offset


@check_types
@jax.jit
@on_any_mesh
def agreement(direction: Direction, w_with: ArrayLike, w_without: ArrayLike) -> jax.Array:
    """Compute the cosine similarity of each pair's difference with a direction, in its layers.

    Args:
        direction: The edit.
        w_with: Latent codes `(..., pairs, layers, dim)` with the attribute.
        w_without: The other latent code of each pair, of the same shape.

    Returns:
        Cosine similarities `(..., pairs)`.

    Raises:
        InputError: If the pairs' shapes differ, or do not match the direction's latent shape.
    """
    w_with, w_without = _require_pairs(w_with, w_without)
    checks.require_latents("w_with", w_with, direction.vector.shape[-2:])
    differences = _subtract_pairs(w_with, w_without, direction.mask[..., None, :, :])
    return dot(normalize(differences)[0], direction.vector[..., None, :, :])


@check_types
def choose_pairs(
    w_with: ArrayLike, w_without: ArrayLike, layers: Layers = None, count: int = 10
) -> jax.Array:
    """Select the pairs with the highest `agreement` with the direction estimated from all pairs.

    Args:
        w_with: Latent codes `(..., pairs, layers, dim)` with the attribute.
        w_without: The other latent code of each pair, of the same shape.
        layers: As for `estimate_direction`.
        count: The maximum number of pairs to select.

    Returns:
        Indices `(..., min(count, pairs))`, in order of decreasing cosine similarity.

    Raises:
        InputError: If `count` is not a non-negative integer, or as for `estimate_direction`.
    """
    checks.require_count("count", count)
    direction = estimate_direction(w_with, w_without, layers)
    return _select_top_indices(agreement(direction, w_with, w_without), count)


@partial(jax.jit, static_argnames="count")
@on_any_mesh
def _select_top_indices(cosines: jax.Array, count: int) -> jax.Array:
    return jax.lax.top_k(cosines, min(count, cosines.shape[-1]))[1]


@check_types
@jax.jit
@on_any_mesh
def hold_fixed(direction: Direction, *others: Direction) -> Direction:
    """Orthogonalize a direction to `others`, so that it preserves their attributes (InterFaceGAN).

    Args:
        direction: The edit.
        *others: The directions of the attributes to preserve. Leading axes broadcast.

    Returns:
        The residual of `direction.offset`, within the same layers and with the same region.

    Raises:
        InputError: If the latent shapes differ or the leading axes do not broadcast.
    """
    if not others:
        return direction
    require_compatible(direction=direction, **{f"others[{i}]": x for i, x in enumerate(others)})
    vectors = (other.vector for other in others)
    offset, mask, *other_vectors = jnp.broadcast_arrays(direction.offset, direction.mask, *vectors)
    basis = jnp.stack([vector * mask for vector in other_vectors], -3)
    gram = dot(basis[..., :, None, :, :], basis[..., None, :, :, :])
    projections = dot(basis, offset[..., None, :, :])
    weights = einsum("...ij,...j->...i", jnp.linalg.pinv(gram), projections)
    residual = offset - einsum("...i,...ild->...ld", weights, basis)
    return with_region(Direction.from_offset(residual), direction.region)
