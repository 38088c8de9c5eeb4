"""Adapt a function of one batch axis to any leading axes, sharded on any mesh."""

import functools
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.sharding import AxisType, PartitionSpec

from flamejax.typechecks import check_types


def map_batch_axes[T](function: Callable[..., T], leading: tuple[int, ...], *arrays: Any) -> T:
    """Apply a function of one batch axis to arrays with any leading axes.

    Args:
        function: Takes and returns pytrees with one batch axis. It is only traced if that is empty.
        leading: The shape of the leading axes, which are flattened into the batch axis.
        *arrays: Pytrees whose leaves have shape `(*leading, ...)`.

    Returns:
        The result of `function`, with its batch axis reshaped to `leading`.

    Raises:
        AssertionError: If the shape of a leaf does not start with `leading`.
    """
    chex.assert_tree_shape_prefix(arrays, leading)
    count = math.prod(leading)
    batch = jax.tree.map(lambda x: x.reshape(count, *x.shape[len(leading) :]), arrays)
    if count:
        results = function(*batch)
    else:
        single_row = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype), batch)
        shapes = jax.eval_shape(function, *single_row)
        results = jax.tree.map(lambda y: jnp.zeros((0, *y.shape[1:]), y.dtype), shapes)
    return jax.tree.map(lambda y: y.reshape(*leading, *y.shape[1:]), results)


@check_types
def broadcast_batch_axes(x: jax.Array, leading: tuple[int, ...], rank: int) -> jax.Array:
    """Broadcast the leading axes of an array.

    Args:
        x: The array.
        leading: The target shape of the leading axes.
        rank: The number of trailing axes, which are unchanged.

    Returns:
        `x` with shape `(*leading, ...)`.
    """
    return jnp.broadcast_to(x, (*leading, *x.shape[x.ndim - rank :]))


def on_any_mesh[**P, T](function: Callable[P, T], batched: bool = True) -> Callable[P, T]:
    """Wrap a function to accept, under `jax.jit`, arrays that are sharded on explicit mesh axes.

    On such axes, which `jax.make_mesh` creates, JAX rejects many reshapes and gathers. The wrapper
    lets the compiler choose the intermediate shardings, as on automatic axes.

    Args:
        function: A traceable function.
        batched: Whether results are sharded on the leading axes that they share with an argument.
            Otherwise they are replicated.

    Returns:
        A function with the same signature.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = {index: x for index, x in enumerate(leaves) if isinstance(x, jax.Array)}
        types = [jax.typeof(x) for x in arrays.values()]
        meshes = [t.sharding.mesh for t in types if AxisType.Explicit in t.sharding.mesh.axis_types]
        if not meshes:
            return function(*args, **kwargs)

        def call_with_arrays(arrays: dict[int, Any]) -> T:
            merged = [arrays.get(index, leaf) for index, leaf in enumerate(leaves)]
            args, kwargs = jax.tree.unflatten(structure, merged)
            return function(*args, **kwargs)

        unsharded = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
        shapes = jax.eval_shape(call_with_arrays, unsharded)
        specs = jax.tree.map(lambda y: _infer_spec(y.shape, types if batched else []), shapes)
        with jax.sharding.use_abstract_mesh(meshes[0]):
            return jax.sharding.auto_axes(call_with_arrays, out_sharding=specs)(arrays)

    return wrapper


def _infer_spec(shape: tuple[int, ...], types: list[Any]) -> PartitionSpec:
    """Return the sharding of the first argument whose sharded axes are a prefix of `shape`."""
    for argument in types:
        spec = tuple(argument.sharding.spec)
        rank = max((axis + 1 for axis, name in enumerate(spec) if name is not None), default=0)
        if rank and argument.shape[:rank] == shape[:rank]:
            return PartitionSpec(*spec[:rank])
    return PartitionSpec()
