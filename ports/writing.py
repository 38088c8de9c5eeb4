"""Write the `torch.save` zip format without PyTorch."""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np


def write_torch_checkpoint(path: Path, contents: dict[str, Any]) -> None:
    """Write nested dictionaries of arrays as float32 tensors, which `weights_only=True` reads.

    Opcodes are emitted directly, because `pickle` can reference only functions that it can import.
    """
    storages: list[np.ndarray] = []

    def serialize_value(value: Any) -> bytes:
        if isinstance(value, bytes):  # Already serialized.
            return value
        if isinstance(value, str):
            return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
        if isinstance(value, int):
            return pickle.BININT + struct.pack("<i", value)
        if isinstance(value, tuple):
            return pickle.MARK + b"".join(map(serialize_value, value)) + pickle.TUPLE
        if isinstance(value, dict):
            items = b"".join(
                serialize_value(key) + serialize_value(item) for key, item in value.items()
            )
            return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
        array = np.array(value, "<f4", order="C")
        key, strides = str(len(storages)), tuple(stride // 4 for stride in array.strides)
        storages.append(array)
        persistent_id = serialize_value(
            ("storage", _serialize_global("torch", "FloatStorage"), key, "cpu", array.size)
        )
        hooks = (
            _serialize_global("collections", "OrderedDict") + serialize_value(()) + pickle.REDUCE
        )
        view = persistent_id + pickle.BINPERSID, 0, array.shape, strides, pickle.NEWFALSE, hooks
        return (
            _serialize_global("torch._utils", "_rebuild_tensor_v2")
            + serialize_value(view)
            + pickle.REDUCE
        )

    with zipfile.ZipFile(path, "w") as archive:
        data = pickle.PROTO + b"\2" + serialize_value(contents) + pickle.STOP
        archive.writestr("archive/data.pkl", data)
        archive.writestr("archive/byteorder", "little")
        for key, array in enumerate(storages):
            archive.writestr(f"archive/data/{key}", array.tobytes())
        archive.writestr("archive/version", "3\n")


def _serialize_global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
