"""Read PyTorch's, NVIDIA's, NumPy's and JAX's pickles as plain data, executing nothing in them.

Each call in a pickle is dispatched to a safe replacement from `_CALL_HANDLERS`. Objects become
dictionaries of their attributes, and the source code that NVIDIA's files embed remains a string.
"""

import io
import math
import mmap
import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from flamejax.errors import InputError
from flamejax.files.external.unpickle import (
    AllocationLimit,
    DeferredValue,
    GlobalName,
    Record,
    unpickle,
)

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_JAX_ARRAY_CALLS = (
    "jax._src.array._reconstruct_array",
    "jax._src.device_array.reconstruct_device_array",
)
_STORAGE_DTYPES: dict[str, Any] = {
    "torch.DoubleStorage": np.float64,
    "torch.FloatStorage": np.float32,
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.LongStorage": np.int64,
    "torch.IntStorage": np.int32,
    "torch.ShortStorage": np.int16,
    "torch.CharStorage": np.int8,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}


def read_pickle(path: Path, offset: int = 0) -> Any:
    """Read a `torch.save` file (zip or legacy), or the pickle at byte `offset`."""
    with path.open("rb") as file:
        head, size = file.peek(64), path.stat().st_size
        if head.lstrip().startswith((b"<", b"{", b"version https://git-lfs")):
            raise InputError(
                f"{path} is a web page or other text, not a checkpoint. Download it again."
            )
        try:
            if head.startswith(b"PK"):
                with zipfile.ZipFile(file) as archive:
                    return _Reader(size, AllocationLimit(size)).read_zip(archive)
            # Unlike `file.read`, `mmap.read` does not preallocate the requested length.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                stream.seek(offset)
                return _Reader(size, AllocationLimit(size)).read_stream(stream)
        except InputError as error:
            raise InputError(f"{path} {error}") from None
        except Exception as error:  # Invalid data can make a handler raise almost any type.
            raise InputError(
                f"{path} is truncated, corrupt or not a checkpoint ({str(error)[:100]}). "
                "Download it again."
            ) from error


class _Reader:
    """Reads one container. Tensors view storages of at most `max_bytes`, filled afterwards."""

    def __init__(self, max_bytes: int, limit: AllocationLimit) -> None:
        self.remaining_bytes, self.limit = max_bytes, limit
        self.storages: dict[str, np.ndarray] = {}

    def read_zip(self, archive: zipfile.ZipFile) -> Any:
        names = archive.namelist()
        root = names[0].split("/")[0]
        if f"{root}/constants.pkl" in names:
            raise InputError("is a TorchScript program. Save its state_dict from PyTorch.")
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
        if f"{root}/data.pkl" not in names or uncompressed_bytes > self.remaining_bytes:
            raise InputError("is an archive that torch.save did not write. Extract it.")
        contents = self._load_pickle(io.BytesIO(archive.read(f"{root}/data.pkl")))
        for key, storage in self.storages.items():
            with archive.open(f"{root}/data/{key}") as data:
                _fill_storage(storage, data)
        return contents

    def read_stream(self, stream: Any) -> Any:
        """Read a plain pickle, or the legacy format: five pickles, then the storages' bytes."""
        contents = self._load_pickle(stream)
        if isinstance(contents, int) and contents == _LEGACY_MAGIC:
            _version, _platform, contents, keys = (self._load_pickle(stream) for _ in range(4))
            for key in (key for key in keys if isinstance(key, str)):
                storage = self.storages.pop(key)
                if int.from_bytes(stream.read(8), "little") != storage.size:
                    raise ValueError("a storage's size differs from its declared size")
                _fill_storage(storage, stream)
        if self.storages:
            raise ValueError("a tensor has no data")
        return contents

    def _load_pickle(self, stream: Any) -> Any:
        return unpickle(stream, self._handle_call, self._load_storage, self.limit)

    def _load_storage(self, persistent_id: tuple) -> Any:
        if persistent_id[0] == "module":  # The legacy format wraps a class with its source code.
            return persistent_id[1]
        _, storage_type, key, _, count = persistent_id[:5]
        if not (isinstance(key, str) and isinstance(count, int)):
            raise ValueError("a storage has no valid key or size")
        if key not in self.storages:
            dtype = np.dtype(_STORAGE_DTYPES[storage_type.text.replace(".cuda.", ".")])
            self.remaining_bytes -= count * dtype.itemsize
            if self.remaining_bytes < 0:
                raise ValueError("it declares more data than it contains")
            self.storages[key] = np.zeros(count, dtype)
        return self.storages[key]

    def _handle_call(self, name: str, arguments: tuple) -> Any:
        name = name.replace("numpy.core.", "numpy._core.").replace("__builtin__.", "builtins.")
        if name == "torch.storage._load_from_bytes":  # NVIDIA's files store each tensor this way.
            return _Reader(len(arguments[0]), self.limit).read_stream(io.BytesIO(arguments[0]))
        if name == "torch._tensor._rebuild_from_type_v2":  # A tensor with attributes.
            self.limit.consume(*arguments[2])
            return self._handle_call(arguments[0].text, arguments[2])
        if name in _JAX_ARRAY_CALLS:  # The third argument is the state of a NumPy array.
            self.limit.consume(*arguments[2])
            return _defer_array().build(arguments[2])
        if name in _CALL_HANDLERS:
            return _CALL_HANDLERS[name](*arguments)
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
        is_stdlib = name.partition(".")[0] in sys.stdlib_module_names
        if re.fullmatch(_IGNORED_CALLS, name) or (is_class and not is_stdlib):
            return Record()
        raise InputError(
            f"calls {name[:100]!r}, and code in a checkpoint is never executed. "
            "If you trust it, load it where it was written and save only its arrays or state_dict."
        )


def _fill_storage(storage: np.ndarray, stream: Any) -> None:
    storage[:] = np.frombuffer(stream.read(storage.nbytes), storage.dtype, storage.size)


def _defer_dtype(code: Any, *_: Any) -> DeferredValue:
    if code == GlobalName("ml_dtypes.bfloat16"):
        return DeferredValue(lambda state: np.dtype(jnp.bfloat16))
    if not re.fullmatch(r"[biufcSUO]\d*", code):
        raise InputError("contains an array of an unsupported dtype.")
    return DeferredValue(lambda state: np.dtype(code).newbyteorder(state[1]))


def _build_array(
    data: Any, dtype: np.dtype, shape: tuple, order: str = "C", axes: Any = None
) -> Any:
    """Build an array. For an object dtype, return a list, or the single item if it is 0-D."""
    if dtype.hasobject:
        return list(data) if shape else data[0]
    data = data.encode("latin-1") if isinstance(data, str) else data  # Python 2 pickles.
    values = np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")
    return values if axes is None else values.transpose(axes)


def _defer_array(*_: Any) -> DeferredValue:
    return DeferredValue(
        lambda state: _build_array(state[4], state[2], state[1], "F" if state[3] else "C")
    )


def _build_tensor(
    storage: np.ndarray, offset: int, shape: tuple, strides: tuple, *_: Any
) -> np.ndarray:
    if len(shape) > 32 or not all(isinstance(n, int) for n in (offset, *shape, *strides)):
        raise ValueError("a tensor has an invalid shape, offset or stride")
    if math.prod(shape) > max(storage.size, 1 << 20):
        raise ValueError("a tensor is larger than its storage")
    itemsize = storage.itemsize  # NumPy checks that the view stays inside the buffer.
    buffer = storage.view(np.uint8).data
    byte_strides = [stride * itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, buffer, offset * itemsize, byte_strides)


def _build_dict(pairs: Any = ()) -> dict[str, Any]:
    return {key: value for key, value in pairs if isinstance(key, str)}


_CALL_HANDLERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, encoding: text.encode("latin-1"),
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": _build_dict,
    "numpy._core.multiarray._reconstruct": _defer_array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _build_array(data, dtype, ()).item(),
    "numpy._core.numeric._frombuffer": _build_array,
    "numpy.dtype": _defer_dtype,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _build_tensor,
    "torch._utils._rebuild_tensor_v2": _build_tensor,
    "torch_utils.persistence._reconstruct_persistent_obj": lambda meta: meta["state"],
}
# Auxiliary objects that training scripts save with their weights. Each becomes an empty `Record`.
_IGNORED_CALLS = (
    r"(argparse|collections|datetime|decimal|fractions|numpy\.random|types|uuid)\.[\w.]+"
    r"|builtins\.(bytearray|complex|frozenset|range|set|slice|xrange)"
    r"|copy_?reg\._reconstructor|functools\.partial|pathlib\.(_local\.)?\w*Path"
    r"|torch\.device|torch\.nn\.backends\.thnn\._get_thnn_function_backend"
)
