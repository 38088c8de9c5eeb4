"""Time two implementations alternately, in separate processes to measure their memory apart."""

import contextlib
import multiprocessing
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

Workload = Callable[[], Any]
"""Runs the work once, and blocks until it is complete."""

LEARNING_RATE = 0.01  # For both implementations in the inversion benchmark.

_workloads: list[Workload] = []


def compare_implementations(
    prepare_peer: Callable[[], tuple[Workload, Any]],
    prepare_flamejax: Callable[[Any], Workload],
    repeats: int,
    tolerance: float | None,
) -> dict[str, str]:
    """Time both workloads. `prepare_peer` also returns the argument of `prepare_flamejax`.

    Unless `tolerance` is `None`, the relative error between the results must be below it.
    """
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(2)]

        def run_on_workers(function: Callable, *args: Any) -> list[Any]:
            return [worker.submit(function, *args).result() for worker in workers]

        shared = workers[0].submit(_set_up_peer, prepare_peer).result()
        workers[1].submit(_set_up_flamejax, prepare_flamejax, shared).result()
        (_, expected), (warmup_time, actual) = run_on_workers(_run_warmup)
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected) if tolerance else 0.0
        if tolerance and not error < tolerance:
            raise RuntimeError(
                f"The relative error {error:.1e} is not below the tolerance {tolerance}."
            )
        timings = [run_on_workers(_time_workload) for _ in range(repeats)]
        peaks = run_on_workers(_get_peak_memory)
    (peer_time, peer_cpu), (flamejax_time, flamejax_cpu) = np.median(timings, 0)
    return {
        "Peer": f"{peer_time:.3f} s",
        "Ours": f"{flamejax_time:.3f} s",
        "Ratio": f"{peer_time / flamejax_time:.1f}x",
        "CPU time, peer / ours": f"{peer_cpu:.3f} / {flamejax_cpu:.3f} s",
        "Compiling": f"{warmup_time - flamejax_time:.1f} s",
        "Peak GB, peer / ours": " / ".join(f"{peak / 1e9:.1f}" for peak in peaks),
        "Difference": f"{error:.0e}" if tolerance else "",
    }


def _set_up_peer(prepare: Callable[[], tuple[Workload, Any]]) -> Any:
    workload, shared = prepare()
    _workloads.append(workload)
    return shared


def _set_up_flamejax(prepare: Callable[[Any], Workload], shared: Any) -> None:
    _workloads.append(prepare(shared))


def _run_warmup() -> tuple[float, np.ndarray]:
    start_time = time.perf_counter()
    result = _workloads[0]()
    seconds = time.perf_counter() - start_time
    result = np.array(result.cpu() if hasattr(result, "cpu") else result).ravel()[::7].copy()
    Path("/proc/self/clear_refs").write_text("5")  # Reset the peak RSS after compiling.
    return seconds, result


def _time_workload() -> tuple[float, float]:
    """Return the wall time and the CPU time, which is less sensitive to other processes."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    _workloads[0]()
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time


def _get_peak_memory() -> int:
    """Return the peak bytes on the GPU if this process used one, or else its peak RSS."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    if not torch and jax and (statistics := jax.devices()[0].memory_stats()):
        return statistics["peak_bytes_in_use"]
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
