"""Batch sizes are reduced to fit device memory. A CPU reports no limit, so it is mocked."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from flamejax import InputError, batching
from flamejax.cli import command
from tests.helpers import assert_cli_error

ROWS = np.arange(19, dtype=np.float32)


def report_batch_size(_, x):
    """Return the batch size in each row, in a result of 4,000 bytes per row."""
    return jnp.full((len(x), 998), len(x)), x, -x


@pytest.mark.parametrize(
    ("free_bytes", "batch_size"), [(1e6, 16), (20_000, 4), (17_000, 2), (0, 1)]
)
def test_batch_size_fits_free_memory(free_bytes, batch_size, monkeypatch):
    monkeypatch.setattr(batching, "get_free_memory", lambda: free_bytes)
    sizes, rows, _ = batching.map_batches(report_batch_size, (), 16)(ROWS)
    assert (set(sizes[:, 0]), rows.tolist()) == ({batch_size}, ROWS.tolist())


def make_limited_function(max_rows):
    def double_rows(_, x):
        if len(x) > max_rows:
            raise jax.errors.JaxRuntimeError(
                "RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."
            )
        return 2 * x

    return double_rows


def test_out_of_memory_halves_batch_size_then_raises():
    assert (
        batching.map_batches(make_limited_function(5), (), 16)(ROWS).tolist() == (2 * ROWS).tolist()
    )
    with pytest.raises(InputError, match="JAX_PLATFORMS=cpu"):
        batching.map_batches(make_limited_function(0), (), 16)(ROWS)

    def main() -> None:
        jnp.zeros(1 << 50, jnp.uint8).block_until_ready()  # More than a process can address.

    assert "Out of memory" in assert_cli_error(lambda args: command.run_command(main, "test", args))


def test_empty_input_returns_empty_result():
    assert batching.map_batches(report_batch_size, (), 4)(ROWS[:0])[0].shape == (0, 998)
