"""Dispatch between equivalent implementations of one function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

_MIN_HUGE_PAGE_ELEMENTS = 1 << 23  # The C library maps new pages for every allocation this large.
_ALIGNMENT_BYTES = 64  # JAX uses a buffer with this alignment without copying it.


def with_jvp_fallback(fast: Callable, differentiable: Callable) -> Callable:
    """Make a function of arrays that runs `fast`, or `differentiable` when it is differentiated.

    The gradient of XLA's CPU convolution is about fifty times slower inside a compiled loop than
    outside one, so the fastest forward implementations often have the slowest gradients.
    """
    function = jax.custom_jvp(fast)
    function.defjvp(partial(_compute_sparse_jvp, differentiable), symbolic_zeros=True)
    return function


def with_transpose(forward: Callable, transpose: Callable) -> Callable:
    """Give `forward(x, weights)`, which is linear in `x`, the gradient `transpose(y, weights)`.

    The tangent is defined as the transpose of `transpose`, so reverse mode recovers `transpose`,
    and forward mode still works, unlike with `jax.custom_vjp`.
    """

    def jvp(primals: tuple, tangents: tuple) -> tuple[Any, Any]:
        x, weights = primals
        if not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents[1])):
            return _compute_sparse_jvp(forward, primals, tangents)
        y = function(x, weights)
        # `transpose` is linear, so the linearization point is arbitrary.
        _, transposed = jax.vjp(lambda y: transpose(y, weights), y)
        return y, transposed(tangents[0])[0]

    function: Any = jax.custom_jvp(forward)
    function.defjvp(jvp, symbolic_zeros=True)
    return function


def _compute_sparse_jvp(function: Callable, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    """Apply `jax.jvp` to only the non-zero tangents, so that inner rules see symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    indexed = enumerate(jax.tree.leaves(tangents))
    varying = {index: x for index, x in indexed if not isinstance(x, SymbolicZero)}

    def call_with_varying(values: dict[int, jax.Array]) -> Any:
        merged = [values.get(index, leaf) for index, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, merged))

    return jax.jvp(call_with_varying, ({index: leaves[index] for index in varying},), (varying,))


def map_chunks_on_cpu(function: Callable, chunk_size: int, shared: Any, *arrays: jax.Array) -> Any:
    """Run `function(shared, *arrays)`, on the CPU `chunk_size` rows at a time to fit the cache."""

    def map_chunks(shared: Any, *arrays: jax.Array) -> Any:
        def apply_to_row(row: tuple) -> Any:
            return jax.tree.map(lambda y: y[0], function(shared, *(x[None] for x in row)))

        return lax.map(apply_to_row, arrays, batch_size=chunk_size if chunk_size > 1 else None)

    if len(arrays[0]) <= chunk_size:
        return function(shared, *arrays)
    cpu = with_jvp_fallback(map_chunks, function)
    return lax.platform_dependent(shared, *arrays, cpu=cpu, default=function)


def multiply_with_huge_pages(a: jax.Array, b: jax.Array) -> jax.Array | None:
    """Compute `jnp.tensordot(a, b, 1)` for a matrix `a` in NumPy. Return `None` if XLA is better.

    Page faults dominate the time to write a large result, and only NumPy requests huge pages.
    """
    element_count = len(a) * b.size // len(b)
    is_traced = any(isinstance(x, jax.core.Tracer) for x in (a, b))
    if element_count < _MIN_HUGE_PAGE_ELEMENTS or is_traced:
        return None
    if [device.platform for device in a.devices() | b.devices()] != ["cpu"]:
        return None
    byte_count = element_count * a.dtype.itemsize
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    aligned = buffer[-buffer.ctypes.data % _ALIGNMENT_BYTES :][:byte_count]
    result = aligned.view(a.dtype).reshape(len(a), -1)
    np.matmul(np.asarray(a), np.asarray(b).reshape(len(b), -1), out=result)
    return jax.device_put(result.reshape(len(a), *b.shape[1:]), may_alias=True)
