"""Hypothesis settings and strategies for fuzzing the file parsers."""

import contextlib
import time
import tracemalloc

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from flamejax import InputError

FUZZ_SETTINGS = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def mutate_bytes(draw, samples):
    """Generate one of `samples` with up to three byte ranges replaced."""
    data = samples[draw(st.integers(0, len(samples) - 1))]
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(st.binary(max_size=6)) + data[start + draw(st.integers(0, 6)) :]
    return data


@contextlib.contextmanager
def assert_bounded_resources():
    """Assert that the block returns or raises InputError within 1 s of CPU time and 20 MB."""
    tracemalloc.start()
    start = time.thread_time()
    try:
        with contextlib.suppress(InputError):
            yield
        assert tracemalloc.get_traced_memory()[1] < 20e6
        assert time.thread_time() - start < 1
    finally:
        tracemalloc.stop()
