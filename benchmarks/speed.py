"""`python -m benchmarks.speed`: time flamejax and its peers in one run, on Linux.

It imports no large library, because each worker process starts by importing this module.
"""

import importlib.util
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tyro
from tyro.conf import Positional

from benchmarks.race import compare_implementations

_INVERSION_STEPS = 5


class _Case(NamedTuple):
    title: str
    name: str
    """Selects the function `prepare_NAME` in both `peers` and `ours`."""
    peer_args: tuple = ()
    flamejax_args: tuple = ()
    tolerance: float | None = 0.02  # Accelerators multiply at reduced precision by default.


def _iterate_cases(peer: Path, encoders: dict[str, Path | None], has_gpu: bool) -> Iterator[_Case]:
    if has_gpu:
        synthesis_configs = inversion_configs = [
            (1024, batch_size, use_float16)
            for use_float16 in (False, True)
            for batch_size in (1, 8, 32)
        ]
    else:
        inversion_configs = [(256, 1, False), (1024, 1, False)]
        synthesis_configs = [*inversion_configs, (1024, 8, False)]
    for resolution in (256, 1024) if not has_gpu and importlib.util.find_spec("openvino") else ():
        for precision, dtype, tolerance in (("f32", "float32", 1e-4), ("bf16", "bfloat16", 0.05)):
            title = f"Synthesis against OpenVINO, {resolution} px, {dtype}"
            yield _Case(title, "openvino", (peer, resolution, precision), (dtype,), tolerance)
    for name, configs, steps in (
        ("synthesis", synthesis_configs, ()),
        ("inversion", inversion_configs, (_INVERSION_STEPS,)),
    ):
        for resolution, batch_size, use_float16 in configs:
            title = (
                f"{name.title()}, {resolution} px, batch {batch_size}" + ", float16" * use_float16
            )
            dtype = "float16" if use_float16 else "float32"
            yield _Case(
                title, name, (peer, resolution, batch_size, use_float16, *steps), (dtype, *steps)
            )
    for name, checkout in encoders.items():
        for batch_size in (1, 16) if checkout else ():
            yield _Case(f"Encoding, {name}, batch {batch_size}", "encoding", (checkout, batch_size))
    yield _Case("256 directions from 10 pairs", "directions")
    yield _Case("10,000 styles", "styles", (10_000,), (10_000,), None)
    yield _Case("Training step, 64 px, batch 16", "training", (peer, 16), (), None)


def _prepare_workload(module: str, name: str, *args: Any) -> Any:
    return getattr(importlib.import_module(f"benchmarks.{module}"), f"prepare_{name}")(*args)


def measure_speed(
    peer: Positional[Path],
    chai: Path | None = None,
    e4e: Path | None = None,
    repeats: int = 5,
    only: tuple[str, ...] = ("",),
) -> None:
    """Print a Markdown table of median times. With a GPU, it runs the GPU cases.

    On a CPU it also compares with OpenVINO, if that is installed.

    Args:
        peer: A checkout of NVlabs/stylegan2-ada-pytorch, or for a GPU, of NVlabs/stylegan3.
        chai: A checkout of chail/latent-composition, for its encoder. It needs torchvision.
        e4e: A checkout of omertov/encoder4editing, for its encoder.
        repeats: The number of timed calls of each implementation, after one warmup call.
        only: Run only the cases whose title contains one of these strings.
    """
    os.environ |= {"JAX_ENABLE_COMPILATION_CACHE": "0", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    jax, torch = map(importlib.import_module, ("jax", "torch"))
    if (has_gpu := jax.default_backend() == "gpu") != torch.cuda.is_available():
        raise SystemExit("error: Only one of JAX and PyTorch can use the GPU.")
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    print(f"jax {jax.__version__}, torch {torch.__version__}\n")
    cases = _iterate_cases(peer, {"Chai's": chai, "e4e": e4e}, has_gpu)
    selected = (case for case in cases if any(substring in case.title for substring in only))
    for index, case in enumerate(selected):
        prepare_peer = partial(_prepare_workload, "peers", case.name, *case.peer_args)
        prepare_flamejax = partial(_prepare_workload, "ours", case.name, *case.flamejax_args)
        results = compare_implementations(prepare_peer, prepare_flamejax, repeats, case.tolerance)
        cells = {"Work": case.title, **results}
        if not index:
            print(f"| {' | '.join(cells)} |\n{'|---' * len(cells)}|")
        print(f"| {' | '.join(cells.values())} |", flush=True)


if __name__ == "__main__":
    tyro.cli(measure_speed)
