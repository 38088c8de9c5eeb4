"""Rebuild a full-size checkpoint with random weights, and its inputs, from a few kilobytes.

A case is a .json that lists each tensor's name, shape and range, and a .npz of the official
PyTorch code's outputs for those weights. NumPy freezes RandomState's stream, so the values are the
same on every platform and version.
"""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"


def make_checkpoint(case: str, directory: Path = BUNDLED_DIRECTORY) -> dict[str, Any]:
    """Generate the contents of the checkpoint for `case`, as if read from a file."""
    manifest = json.loads((directory / f"{case}.json").read_text("utf-8"))
    contents = dict(manifest["extra"])
    for key, spec in manifest["tensors"].items():
        if "value" in spec:
            value = np.array(spec["value"], spec["dtype"])
        else:
            rng = np.random.RandomState(zlib.crc32(f"{case}/{key}".encode()))
            low, high = spec["range"]
            value = rng.uniform(low, high, spec["shape"]).astype(np.float32)
        group, _, name = key.rpartition("/")
        (contents.setdefault(group, {}) if group else contents)[name] = value
    return contents


def load_expected(case: str, directory: Path = BUNDLED_DIRECTORY) -> dict[str, np.ndarray]:
    """Load the inputs of `case`, and the official code's outputs."""
    with np.load(directory / f"{case}.npz") as arrays:
        return dict(arrays)


def make_images(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Generate two images and their masks. The first is fully visible, the second partly masked."""
    rng = np.random.RandomState(size)
    coarse = rng.uniform(-0.7, 0.7, (2, 8, 8, 3)).repeat(size // 8, 1).repeat(size // 8, 2)
    mask = np.ones((2, size, size, 1), np.float32)
    mask[1, size // 3 + 1 : size // 2 + 3, 5 : size // 2 + 1] = 0
    return (coarse + rng.uniform(-0.3, 0.3, coarse.shape)).astype(np.float32), mask
