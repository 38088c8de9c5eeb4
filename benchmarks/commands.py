"""`python -m benchmarks.commands`: time the commands end to end, with a warm compilation cache."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import jax
import numpy as np
from PIL import Image
from skimage import data

import flamejax
from flamejax.cli import command
from flamejax.cli.tables import format_table
from flamejax.files.models import DEFAULT_MODEL
from flamejax.imaging.photos import Photo
from flamejax.metrics.meter import Row
from flamejax.networks.encoder import init_encoder
from flamejax.networks.generator import GeneratorConfig, init_generator
from flamejax.networks.resnet import ResNetConfig

_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _measure_python(*args: object) -> tuple[float, float]:
    """Run Python with `args`, and return the elapsed seconds and the peak memory in GB."""
    # A child inherits its parent's peak RSS, so a small intermediate process measures it.
    result = subprocess.check_output(
        [sys.executable, "-c", _MEASURE_SCRIPT, sys.executable, *map(str, args)]
    )
    seconds, peak_memory = map(float, result.split())
    return seconds, peak_memory / 1e6


def _write_portraits(directory: Path, count: int, size: int) -> Path:
    """Write aligned JPEG copies of scikit-image's astronaut, each with different noise."""
    photo = Image.fromarray(data.astronaut())
    box = flamejax.find_frames(Photo(photo), "faces")[0]
    face, rng = flamejax.to_array(box.cut(photo, size)), np.random.default_rng(0)
    directory.mkdir()
    for index in range(count):
        noise = 0.02 * rng.standard_normal(face.shape, np.float32)
        flamejax.to_image(face + noise).save(directory / f"{index}.jpg", quality=92)
    return directory


def measure_startup(repeats: int = 7) -> None:
    """Time the smallest edit, relative to importing JAX."""
    with tempfile.TemporaryDirectory() as out:
        commands = ("-c", "import jax"), ("-m", "flamejax.edit", "--seeds", 1, "--out", out)
        timings = [[_measure_python(*args)[0] for args in commands] for _ in range(repeats + 1)][1:]
    import_time, edit_time = map(statistics.median, zip(*timings, strict=True))
    ratio = edit_time / import_time
    print(f"import jax: {import_time:.2f} s, edit: {edit_time:.2f} s, {ratio:.1f} times as long")


def measure_photos(count: int = 10) -> None:
    """Time editing aligned 1024 px photos without inversion, relative to the networks alone."""
    key = jax.random.key(0)
    generator = init_generator(key, GeneratorConfig())
    generator = generator.replace(params=_attenuate_rgb(generator.params))
    encoder = init_encoder(key, ResNetConfig())
    smile = flamejax.Direction.from_offset(jax.random.normal(key, (18, 512)))
    model = flamejax.Model(generator, encoder, {"smile": smile}, domain="faces")

    def time_networks() -> float:
        start_time = time.perf_counter()
        w = flamejax.encode(encoder, np.zeros((256, 256, 3), np.float32))
        for offset in (0, smile.offset):  # Compositing an edit needs both renderings.
            flamejax.synthesize(generator, w + offset).block_until_ready()
        return time.perf_counter() - start_time

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        flamejax.save(directory / "model", model)
        inputs = _write_portraits(directory / "in", count, 1024)
        options = (
            "--model",
            directory / "model",
            "--out",
            directory / "out",
            "--aligned",
            "--refine",
            0,
            "--forget",
        )
        _measure_python("-m", "flamejax.edit", inputs / "0.jpg", *options, "--edit", "smile")
        timings = [time_networks() for _ in range(6)][1:]
        edit_time, peak_memory = _measure_python(
            "-m", "flamejax.edit", inputs, *options, "--edit", "smile"
        )
        network_time = count * statistics.median(timings + [time_networks() for _ in range(5)])
    overhead = edit_time / network_time - 1
    print(f"Networks: {network_time:.0f} s, edit: {edit_time:.0f} s, {overhead:+.0%}")
    print(f"Peak memory: {peak_memory:.1f} GB")


def _write_video(path: Path, frame_count: int) -> Path:
    """Write a 512 px video of the astronaut, with an oscillating rotation and noise."""
    photo, rng = Image.fromarray(data.astronaut()), np.random.default_rng(0)
    with av.open(str(path), "w") as file:
        video = file.add_stream("libx264", 25, width=photo.width, height=photo.height)
        for index in range(frame_count):
            pixels = np.asarray(photo.rotate(5 * np.sin(index / 4), Image.Resampling.BICUBIC))
            noisy = (pixels + rng.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
            file.mux(video.encode(av.VideoFrame.from_ndarray(noisy)))
        file.mux(video.encode(None))
    return path


def measure_frames(count: int = 40) -> None:
    """Time a video frame relative to a photo, through the Python API."""
    model, edits = flamejax.load(), {"eyeglasses": 1}
    with tempfile.TemporaryDirectory() as name:
        video, out = _write_video(Path(name) / "in.mp4", count), Path(name) / "out.mp4"
        jobs = (
            (count, lambda: flamejax.edit_clip(model, video, out, edits)),
            (1, lambda: flamejax.edit_photo(model, data.astronaut(), edits)),
        )
        frame_time, photo_time = (
            statistics.median(timeit.repeat(job, number=1, repeat=3)) / n for n, job in jobs
        )
    ratio = frame_time / photo_time
    print(f"A frame: {frame_time:.2f} s, a photo: {photo_time:.2f} s, {ratio:.2f} times as long")


def _attenuate_rgb(params: dict) -> dict:
    """Scale down the RGB layers. Random weights saturate [-1, 1], where an edit has no effect."""
    layers = params["synthesis"].items()
    scaled = {k: x | {"kernel": x["kernel"] / 8} for k, x in layers if k.startswith("rgb")}
    return params | {"synthesis": params["synthesis"] | scaled}


def measure_scaling(model: str = DEFAULT_MODEL, checkpoint: Path | None = None) -> None:
    """Measure the commands' time and memory at a typical input size, and at ten times that.

    Args:
        checkpoint: A file for `ports` to convert, such as e4e's of 1.2 GB.
    """

    def iterate_jobs(directory: Path, factor: int) -> Iterator[tuple[str, tuple]]:
        faces = _write_portraits(directory / f"faces{factor}", 20 * factor, 256)
        large_photo = (
            _write_portraits(directory / f"large{factor}", 1, round(1200 * factor**0.5)) / "0.jpg"
        )
        edit_args = "--forget", "--edit", "red_hair"
        yield (
            "flamejax.edit, 4 photos",
            (*sorted(faces.iterdir())[: 4 * factor], "--aligned", *edit_args),
        )
        yield "flamejax.edit, 1.4 million pixels", (large_photo, *edit_args)
        yield (
            "flamejax.edit, the same with --like",
            (large_photo, "--forget", "--like", f"lips={large_photo}"),
        )
        yield (
            "flamejax.edit, a video of 60 frames",
            (_write_video(directory / f"{factor}.mp4", 60 * factor), *edit_args),
        )
        yield "flamejax.learn, 100 pairs", ("pose", "--candidates", 100 * factor)
        yield "advaejax.edit, 20 photos", (faces, "--aligned", "--set", "smiling")
        yield "advaejax.draw, 20 photos", (faces, "--aligned")
        yield "advaejax.sketch, 20 drawings", (faces, "--aligned", "--set", "blond_hair")

    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for factor, column in ((1, "Usual"), (10, "Ten times that")):
            for title, args in iterate_jobs(directory, factor):
                module = title.partition(",")[0]
                model_args = ("--model", model) if module.startswith("flamejax") else ()
                out = directory / f"{title} {factor}.npz"
                args = "-m", module, *args, *model_args, "--out", out
                results = [_measure_python(*args) for _ in range(2 if factor == 1 else 1)]
                seconds, peak_memory = results[-1]
                row = rows.setdefault(title, {"Command": title})
                row[column] = f"{seconds:.1f} s, {peak_memory:.1f} GB"
        if checkpoint:
            ported = directory / "ported"
            for module, source, out in (
                ("ports", checkpoint, ported),
                ("ports.export", ported, directory / "g.pt"),
            ):
                seconds, peak_memory = _measure_python("-m", module, source, "--out", out)
                title = f"{module}, a file of {checkpoint.stat().st_size / 1e9:.1f} GB"
                rows[title] = {"Command": title, "Usual": f"{seconds:.1f} s, {peak_memory:.1f} GB"}
    print(format_table(list(rows.values())))


if __name__ == "__main__":
    subcommands: dict[str, Callable] = {
        "start": measure_startup,
        "photos": measure_photos,
        "frames": measure_frames,
        "scaling": measure_scaling,
    }
    command.run_command(subcommands, "benchmarks.commands")
