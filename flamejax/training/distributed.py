"""Multi-host initialization and device capabilities."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from flamejax.errors import InputError

_DEVICE_DIRECTORY = Path("/dev")


def initialize_distributed(coordinator: tuple[str, int, int] | None = None) -> None:
    """Connect to the other hosts of a run. Call this before any use of a device.

    Args:
        coordinator: The first host's "ADDRESS:PORT", the host count, and this host's index. By
            default, JAX detects them on TPU pods, Slurm and Open MPI. Open MPI 5 requires mpi4py.

    Raises:
        InputError: If no cluster is detected, or JAX cannot initialize it.
    """
    address, process_count, process_index = coordinator or (None, None, None)
    try:
        jax.distributed.initialize(
            address,
            process_count,
            process_index,
            local_device_ids=_get_local_gpu_ids(os.environ),
            cluster_detection_method="deactivate" if coordinator else None,
        )
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"JAX cannot initialize the cluster ({cause}). Set a valid `coordinator`, or launch "
            "on a TPU pod, with Slurm, or with Open MPI, whose version 5 requires mpi4py."
        ) from error


def _get_local_gpu_ids(environment: Mapping[str, str]) -> list[int] | None:
    """Return this process's GPU indices on its node. `[]` is all, and `None` is JAX's default.

    Under Slurm and Open MPI, JAX's default is the one GPU whose index is the process's local rank.
    """
    if "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        process_count = int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
        rank = int(environment["OMPI_COMM_WORLD_LOCAL_RANK"])
    elif "SLURM_STEP_NUM_NODES" in environment:
        node_count = int(environment["SLURM_STEP_NUM_NODES"])
        process_count = -(-int(environment["SLURM_NTASKS"]) // node_count)
        rank = int(environment["SLURM_LOCALID"])
    else:
        return None
    if process_count == 1 or "SLURM_GPUS_PER_TASK" in environment:
        return []
    if visible_devices := environment.get("CUDA_VISIBLE_DEVICES"):
        node_gpu_count = len(visible_devices.split(","))
    else:  # Asking JAX would initialize its backend on every GPU.
        node_gpu_count = len(list(_DEVICE_DIRECTORY.glob("nvidia[0-9]*")))
    if not node_gpu_count:
        return None
    gpu_count = node_gpu_count // process_count  # 0 if the launcher has partitioned the GPUs.
    return list(range(rank * gpu_count, (rank + 1) * gpu_count))


def has_bfloat16(device: Any) -> bool:
    """Return whether `device` is a TPU, or a GPU of compute capability 8 or more (a T4 is 7.5)."""
    major_version = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "tpu" or (major_version.isdecimal() and int(major_version) >= 8)
