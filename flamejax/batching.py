"""Run a compiled function over many inputs in batches, in constant memory."""

import functools
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import ShapeDtypeStruct
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from flamejax.errors import InputError

__all__ = ["choose_batch_size", "map_batches", "prefetch_map", "split_batches"]


_MEMORY_BUDGET_FRACTION = 0.9  # Of a device's free memory, to allow for fragmentation.


def prefetch_map[A, B](
    function: Callable[[A], B], items: Iterable[A], depth: int = 4
) -> Iterator[B]:
    """Apply `function` to `items` on a thread pool, with bounded prefetching.

    Args:
        function: Called with each item. Its exception propagates when that result is consumed.
        items: The inputs, consumed lazily.
        depth: The maximum number of results computed in advance of the consumer.

    Yields:
        The results, in the order of `items`.
    """
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1)) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def split_batches[A](items: Iterable[A], size: int) -> Iterator[list[A]]:
    """Split `items` into consecutive batches.

    Args:
        items: The inputs, consumed lazily.
        size: The batch size.

    Returns:
        An iterator over lists of `size` items. The last list may be shorter.
    """
    return map(list, itertools.batched(items, size, strict=False))


def choose_batch_size(image_size: int, count: int, max_batch_size: int | None = None) -> int:
    """Choose a batch size, summed over all local devices.

    Args:
        image_size: The resolution of the images, in pixels.
        count: The total number of images.
        max_batch_size: The maximum batch size. By default, that at which throughput saturates.

    Returns:
        A multiple of the device count, with at least one image per device.
    """
    pixel_budget = 1 << 16 if jax.default_backend() == "cpu" else 1 << 23
    device_count = jax.local_device_count()
    # Rounding up to a power of two lets similar counts reuse a compiled program.
    shard_size = 1 << (-(-count // device_count) - 1).bit_length()
    limit = (
        min(pixel_budget // image_size**2, 64)
        if max_batch_size is None
        else max_batch_size // device_count
    )
    return device_count * max(1, min(limit, shard_size))


def map_batches(function: Callable[..., Any], shared: Any, size: int) -> Callable[..., Any]:
    """Wrap `function(shared, *arrays)` to run in batches, sharded over the local devices.

    Args:
        function: A traceable function whose `arrays` and results have a leading batch axis.
        shared: A pytree that is replicated on every device, such as a network.
        size: The batch size. It is reduced if a batch does not fit in device memory. A shorter
            batch is padded, to avoid recompilation.

    Returns:
        A function that takes `arrays` of any length and returns NumPy arrays. It raises
        `InputError` if one row per device does not fit in memory.
    """
    mesh = Mesh(np.array(jax.local_devices()), ("data",))
    shared = jax.device_put(shared, NamedSharding(mesh, PartitionSpec()))
    compiled = _jit_data_parallel(function, mesh)
    shard_size, is_size_checked = -(-size // mesh.size), False

    def run_padded(arrays: Any, count: int) -> Any:
        indices = np.minimum(np.arange(count + -count % (shard_size * mesh.size)), count - 1)
        results = [
            jax.device_get(compiled(shared, jax.tree.map(lambda x, i=index: x[i], arrays)))
            for index in indices.reshape(-1, shard_size * mesh.size)
        ]
        return jax.tree.map(lambda *batches: np.concatenate(batches)[:count], *results)

    def run_batches(*arrays: Any) -> Any:
        nonlocal shard_size, is_size_checked
        arrays, count = jax.device_get(arrays), len(jax.tree.leaves(arrays)[0])

        def make_abstract_batch(shard_size: int) -> Any:
            n = shard_size * mesh.size
            return jax.tree.map(lambda x: ShapeDtypeStruct((n, *x.shape[1:]), x.dtype), arrays)

        if not count:
            results = jax.eval_shape(compiled, shared, make_abstract_batch(shard_size))
            return jax.tree.map(lambda y: np.zeros((0, *y.shape[1:]), y.dtype), results)
        while True:
            try:
                if not is_size_checked:
                    shard_size = _limit_shard_size(
                        lambda n: compiled.lower(shared, make_abstract_batch(n)), shard_size
                    )
                    is_size_checked = True
                return run_padded(arrays, count)
            except jax.errors.JaxRuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if shard_size == 1:
                    raise InputError(
                        "The device is out of memory at a batch size of 1. Stop other processes "
                        "that use it, or run on the CPU with JAX_PLATFORMS=cpu."
                    ) from None
                shard_size //= 2

    return run_batches


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure on the host or a device."""
    is_jax_error = isinstance(error, jax.errors.JaxRuntimeError)
    return (is_jax_error and "RESOURCE_EXHAUSTED" in str(error)) or isinstance(error, MemoryError)


def get_free_memory() -> float:
    """Return the minimum free bytes over the local devices. A CPU reports no limit: infinity."""
    device_stats = filter(None, (device.memory_stats() for device in jax.local_devices()))
    free_bytes = (x.get("bytes_limit", math.inf) - x["bytes_in_use"] for x in device_stats)
    return min(free_bytes, default=math.inf)


def get_program_memory(program: Any) -> int:
    """Return the compiler's estimate of the bytes that `program` allocates on each device."""
    analysis = program.memory_analysis()
    return analysis.temp_size_in_bytes + analysis.output_size_in_bytes if analysis else 0


def _limit_shard_size(lower: Callable[[int], Any], shard_size: int) -> int:
    """Halve `shard_size` until the program `lower(shard_size)` fits in device memory."""
    budget = _MEMORY_BUDGET_FRACTION * get_free_memory()
    while shard_size > 1 and budget < math.inf:
        required_bytes = get_program_memory(lower(shard_size).compile())
        if required_bytes <= budget:
            break
        # Assume that memory use is proportional to `shard_size`.
        halving_count = math.ceil(math.log2(required_bytes / max(budget, 1)))
        shard_size = max(1, shard_size >> halving_count)
    return shard_size


@functools.lru_cache(32)  # Avoids recompilation in later `map_batches` calls on `function`.
def _jit_data_parallel(function: Callable[..., Any], mesh: Mesh) -> jax.stages.Wrapped:
    sharded = jax.shard_map(
        lambda shared, arrays: function(shared, *arrays),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec("data")),
        out_specs=PartitionSpec("data"),
        check_vma=False,
    )
    return jax.jit(sharded)
