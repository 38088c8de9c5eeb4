"""`python -m ports.device`: validate and benchmark this machine's GPU, TPU or CPU."""

import platform
import sys
from importlib.metadata import version

import jax

from flamejax.cli import command
from flamejax.cli.tables import format_table
from flamejax.metrics import Row
from ports.measure import measure_device


def device(jobs: tuple[str, ...] = (), repeats: int = 3) -> None:
    """Print a table for a bug report: parity with PyTorch, times, and peak memory.

    It runs full-size networks with random weights, and needs no download.

    Args:
        jobs: Any of synthesis, bfloat16, encoding, directions and inversion. By default, all.
        repeats: The number of timed calls per job, after the first call, which compiles it.
    """
    rows: list[Row] = []
    for result in measure_device(jobs, repeats):
        command.print_stderr(f"Measured {result.job}")
        row: Row = {
            "Job": result.job,
            "Workload": result.workload,
            "Time": f"{result.seconds:.3f} s",
            "Compile time": f"{result.compile_seconds:.1f} s",
            "Peak memory so far": _format_peak_memory(),
            "Error": f"{result.error:.1e}",
            "Error at highest precision": f"{result.high_precision_error:.1e}",
            "Tolerance": f"{result.tolerance:g}",
            "Passed": "yes" if result.passed else "NO",
        }
        rows.append(row)
    packages = ", ".join(f"{name} {version(name)}" for name in ("flamejax", "jax", "flax"))
    print(f"{jax.local_devices()[0].device_kind}, the first of {jax.local_device_count()}")
    print(f"{packages}, Python {platform.python_version()}, {platform.platform()}\n")
    print(format_table(rows))
    if failed_jobs := [str(row["Job"]) for row in rows if row["Passed"] != "yes"]:
        sys.exit(
            f"error: This device failed {', '.join(failed_jobs)}. Please report the table above."
        )


def _format_peak_memory() -> str:
    """Format the device's peak memory or, on a CPU, the process's peak resident set size."""
    if memory_stats := jax.local_devices()[0].memory_stats():
        peak_bytes = memory_stats["peak_bytes_in_use"]
    elif sys.platform == "win32":
        return "unknown"
    else:
        import resource

        unit_bytes = 1 if sys.platform == "darwin" else 1024
        peak_bytes = unit_bytes * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{peak_bytes / 2**30:.1f} GiB"


def main(args: list[str] | None = None) -> None:
    command.run_command(device, "ports.device", args)


if __name__ == "__main__":
    main()
