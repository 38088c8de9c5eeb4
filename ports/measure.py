"""Parity, speed and memory of the main jobs on this machine's first device, at full size."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import flamejax
from flamejax.batching import is_out_of_memory
from flamejax.errors import match_name, require_between
from ports import seeded
from ports.checkpoints import convert_encoder, convert_generator

_GENERATOR_CASE, _ENCODER_CASE = "composition-ffhq-generator", "composition-ffhq-encoder"
_PARITY_RTOL = 1e-4  # The relative tolerance of the parity tests.
_BFLOAT16_RTOL = 0.05  # bfloat16 has 3 significant digits, and 17 layers each round to it.


class Measurement(NamedTuple):
    job: str
    workload: str
    seconds: float
    """The median of the timed calls. Like `error`, it is NaN after an out-of-memory error."""
    compile_seconds: float
    error: float
    """At JAX's default precision, which on accelerators is below float32."""
    high_precision_error: float
    """At the highest precision, if `error` exceeds `tolerance`."""
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.high_precision_error < self.tolerance


class _Job(NamedTuple):
    workload: str
    function: Callable
    arguments: tuple
    compute_error: Callable[[Any], float]
    tolerance: float = _PARITY_RTOL


def measure_device(jobs: Sequence[str] = (), repeats: int = 3) -> Iterator[Measurement]:
    """Validate and time `jobs`, or all of `JOBS`. It accesses no user file and no network."""
    require_between(1, 1000, repeats=repeats)
    names = [match_name(name, JOBS, "job") for name in jobs] or list(JOBS)
    get_generator = functools.cache(
        lambda: convert_generator(seeded.make_checkpoint(_GENERATOR_CASE))
    )
    for name in names:
        try:
            yield _measure_job(name, JOBS[name](get_generator), repeats)
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            yield Measurement(name, "Out of memory", np.nan, np.nan, np.nan, np.nan, _PARITY_RTOL)


def _measure_job(name: str, job: _Job, repeats: int) -> Measurement:
    arguments, durations = jax.device_put(job.arguments), []
    for _ in range(1 + repeats):
        start_time = time.perf_counter()
        result = jax.block_until_ready(job.function(*arguments))
        durations.append(time.perf_counter() - start_time)
    error = high_precision_error = job.compute_error(result)
    if not error < job.tolerance:
        with jax.default_matmul_precision("highest"):
            high_precision_error = job.compute_error(job.function(*arguments))
    seconds = statistics.median(durations[1:])
    compile_seconds = max(durations[0] - seconds, 0)
    return Measurement(
        name, job.workload, seconds, compile_seconds, error, high_precision_error, job.tolerance
    )


def _compute_relative_error(actual: Any, expected: Any) -> float:
    difference = np.asarray(actual, np.float64) - expected
    return float(np.linalg.norm(difference) / np.linalg.norm(expected))


def _make_synthesis_job(
    get_generator: Callable, dtype: str = "float32", tolerance: float = _PARITY_RTOL
) -> _Job:
    """Compare with pixels from PyTorch."""
    expected = seeded.load_expected(_GENERATOR_CASE)

    def compute_error(images: jax.Array) -> float:
        pixels = np.asarray(images)[:, expected["index"]][:, :, expected["index"]]
        return _compute_relative_error(pixels, expected["image"])

    render = functools.partial(flamejax.synthesize, dtype=dtype)
    arguments = flamejax.prepare(get_generator()), expected["wplus"]
    return _Job(f"2 images of 1024 px, in {dtype}", render, arguments, compute_error, tolerance)


def _make_encoding_job(get_generator: Callable) -> _Job:
    """Compare with latent codes from PyTorch."""
    expected = seeded.load_expected(_ENCODER_CASE)
    encoder = convert_encoder(seeded.make_checkpoint(_ENCODER_CASE), get_generator())
    arguments = encoder, *seeded.make_images(int(expected["size"]))
    compute_error = functools.partial(_compute_relative_error, expected=expected["encoded"])
    return _Job("2 images, with Chai's encoder", flamejax.encode, arguments, compute_error)


def _make_inversion_job(get_generator: Callable) -> _Job:
    """Report the ratio of the final to the initial pixel error, which must be below 1."""
    target_w, initial_w = seeded.load_expected(_GENERATOR_CASE)["wplus"]
    prepared = flamejax.prepare(get_generator())
    latents = np.stack([target_w, initial_w])
    image, initial_image = np.asarray(flamejax.synthesize(prepared, latents))

    def compute_error(w: jax.Array) -> float:
        batch = jnp.stack([w, w])  # `synthesize` is already compiled for a batch of 2.
        images = np.asarray(flamejax.synthesize(prepared, batch))
        initial_error = _compute_relative_error(initial_image, image)
        return _compute_relative_error(images[0], image) / initial_error

    arguments = get_generator(), image, initial_w, 3
    return _Job("3 steps at 1024 px", flamejax.invert, arguments, compute_error, 1)


def _make_directions_job(_: Callable) -> _Job:
    """Compare with NumPy's SVD in float64."""
    pairs = np.random.default_rng(0).standard_normal((2, 64, 10, 18, 512), np.float32)
    pairs[0] += 1
    deltas = (pairs[0, 0] - pairs[1, 0]).reshape(10, -1).astype(np.float64)
    unit_deltas = deltas / np.linalg.norm(deltas, axis=1, keepdims=True)
    expected = np.linalg.svd(unit_deltas, full_matrices=False)[2][0]

    def compute_error(directions: flamejax.Direction) -> float:
        actual = np.asarray(directions.vector)[0].ravel()
        return _compute_relative_error(actual, expected * np.sign(expected.sum()))

    workload = "64 directions from 10 pairs"
    return _Job(workload, flamejax.estimate_direction, tuple(pairs), compute_error)


JOBS: dict[str, Callable[[Callable], _Job]] = {
    "synthesis": _make_synthesis_job,
    "bfloat16": functools.partial(_make_synthesis_job, dtype="bfloat16", tolerance=_BFLOAT16_RTOL),
    "encoding": _make_encoding_job,
    "directions": _make_directions_job,
    "inversion": _make_inversion_job,
}
