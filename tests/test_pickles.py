"""The checkpoint reader builds plain data and executes nothing."""

import argparse
import collections
import enum
import io
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from flamejax import InputError
from flamejax.files.external.containers import read_contents
from flamejax.files.external.pickles import read_pickle
from tests.fuzzing import FUZZ_SETTINGS, assert_bounded_resources, mutate_bytes
from tests.seeded import CONTAINER_DIRECTORY


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


def read_bytes(tmp_path, data):
    (tmp_path / "file.pt").write_bytes(data)
    return read_contents(tmp_path / "file.pt")


def wrap_in_zip(data, storage=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", data)
        archive.writestr("archive/data/0", storage)
    return buffer.getvalue()


def pickle_tensor(count, offset, length, stride):
    """A pickle of one float tensor, written out as torch.save would."""
    storage = f"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI{count}\ntQ"
    view = f"I{offset}\n(I{length}\nt(I{stride}\nt"
    return f"ctorch._utils\n_rebuild_tensor_v2\n({storage}{view}tR.".encode()


def wrap_in_storage(data):
    """NVIDIA's files keep each tensor in a stream of its own."""
    return b"ctorch.storage\n_load_from_bytes\n(B" + len(data).to_bytes(4, "little") + data + b"tR."


@pytest.mark.parametrize("wrap", [bytes, wrap_in_zip, wrap_in_storage])
def test_callable_is_rejected_without_execution(tmp_path, wrap):
    sentinel = tmp_path / "ran"
    with pytest.raises(InputError, match=r"file\.pt calls .*touch"):
        read_bytes(tmp_path, wrap(pickle.dumps(Call(Path.touch, sentinel), protocol=4)))
    assert not sentinel.exists()


def test_strided_view_is_read_from_storage(tmp_path):
    data = wrap_in_zip(pickle_tensor(6, 1, 3, 2), np.arange(6, dtype="<f4").tobytes())
    assert read_bytes(tmp_path, data).tolist() == [1, 3, 5]


@pytest.mark.parametrize(
    "declared",
    [(10**12, 0, 1, 1), (6, 4, 3, 1), (6, 0, 3, 3), (6, 0, 3, -1), (6, 0, 10**12, 0), (9, 0, 1, 1)],
)
def test_invalid_tensor_sizes_raise(tmp_path, declared):
    with pytest.raises(InputError, match="corrupt"):
        read_bytes(tmp_path, wrap_in_zip(pickle_tensor(*declared), bytes(24)))


class Stage(enum.Enum):
    LAST = 18


class Network:
    """Unpickling this with `pickle` would create its sentinel file."""

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __setstate__(self, state):
        state["sentinel"].touch()


@pytest.mark.parametrize("protocol", range(6))
def test_objects_load_as_dictionaries_without_execution(tmp_path, protocol):
    notes = Stage.LAST, argparse.Namespace(size=8), collections.Counter("aa"), {1, 2}
    network = Network(sentinel=tmp_path / "ran", weight=np.arange(3.0), notes=notes, act=len)
    actual = read_bytes(tmp_path, pickle.dumps(network, protocol))
    assert (actual["weight"].tolist(), actual["notes"][1]) == ([0, 1, 2], {"size": 8})
    with pytest.raises(InputError, match=r"calls 'subprocess\.Popen'"):
        read_bytes(
            tmp_path, pickle.dumps(Call(subprocess.Popen, ["touch", str(network.sentinel)]), 4)
        )
    assert not network.sentinel.exists()


def to_comparable(value):
    if isinstance(value, np.ndarray):
        return value.dtype.kind, value.dtype.itemsize, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return {key: to_comparable(item) for key, item in value.items()}
    return list(map(to_comparable, value)) if isinstance(value, list | tuple) else repr(value)


NUMBERS = arrays.arrays(
    st.sampled_from(["<f4", ">f8", "<f2", "<i8", "?"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
DATA = st.recursive(
    LEAVES | NUMBERS | NUMBERS.map(np.transpose),
    lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text() | st.integers(), x),
    max_leaves=6,
)


@FUZZ_SETTINGS
@given(DATA, st.integers(0, 5))
def test_plain_data_round_trips_in_every_protocol(tmp_path, value, protocol):
    (tmp_path / "x").write_bytes(pickle.dumps([value, value], protocol))
    assert to_comparable(read_pickle(tmp_path / "x")) == to_comparable([value, value])


def serialize(save, value):
    save(buffer := io.BytesIO(), value)
    return buffer.getvalue()


SAMPLES = [
    *(pickle.dumps({"w": np.ones((2, 2), "f4"), "n": [np.int8(1)]}, n) for n in (0, 2, 5)),
    wrap_in_zip(pickle_tensor(6, 1, 3, 2), bytes(24)),
    wrap_in_storage(pickle_tensor(6, 1, 3, 2)),
    *(serialize(np.save, value) for value in (np.ones(3), {"a.jpg": [np.ones(2)]})),
    serialize(np.savez_compressed, np.ones(3)),
    b'\x40\0\0\0\0\0\0\0{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'.ljust(76),
]


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("sample", SAMPLES, ids=range(len(SAMPLES)))
@settings(FUZZ_SETTINGS, max_examples=20)
@given(data=st.data())
def test_mutated_file_parses_or_raises_input_error(tmp_path, sample, data):
    mutated = data.draw(mutate_bytes([sample]))
    with assert_bounded_resources():
        read_bytes(tmp_path, mutated)


HUGE_LENGTH = (1 << 34).to_bytes(8, "little")


@pytest.mark.parametrize(
    "data",
    [
        b"Nr\xff\xff\xff\x7f.",
        b"\x80\x05\x96" + HUGE_LENGTH,
        b"\x80\x04\x8e" + HUGE_LENGTH,
        b"\x80\x04\x95" + HUGE_LENGTH + b"N.",
        b"})" + b"q\0h\0\x86" * 200 + b"Ns.",
        b"c_codecs\nencode\nq\0(V" + b"x" * 100_000 + b"\nVlatin1\ntq\1" + b"h\0h\1R" * 1000 + b".",
    ],
    ids=["memo", "bytearray", "bytes", "frame", "hash", "copies"],
)
def test_small_file_cannot_exhaust_resources(tmp_path, data):
    with assert_bounded_resources():
        read_bytes(tmp_path, data)


@pytest.mark.parametrize(
    "name", ["ada.pkl", "rosinality-zip.pt", "rosinality-legacy.pt", "tensorflow.pkl"]
)
def test_truncated_file_raises(tmp_path, name):
    data = (CONTAINER_DIRECTORY / name).read_bytes()
    for length in np.linspace(0, len(data) - 1, 12).astype(int):
        with pytest.raises(InputError, match="truncated"):
            read_bytes(tmp_path, data[:length])
