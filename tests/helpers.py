import importlib
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import flamejax
from flamejax.files.npz import save_npz
from flamejax.learning.pairs.reference import ReferenceImage

ROOT = Path(__file__).parents[1]
PACKAGES = ("flamejax", "advaejax", "ports")


def compute_relative_error(actual, expected):
    """Return the L2 norm of the difference, relative to that of `expected`."""
    assert np.shape(actual) == np.shape(expected)
    return np.linalg.norm(np.asarray(actual, np.float64) - expected) / np.linalg.norm(expected)


def assert_close(actual, expected, tolerance):
    """Assert that the relative error in the L2 norm is below `tolerance`."""
    __tracebackhide__ = True
    error = compute_relative_error(actual, expected)
    assert error < tolerance, f"The relative error is {error:.3g}; the tolerance is {tolerance}."


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def init_random_weights(init, config, scale=1.0, seed=0):
    """Return a network of normal weights. Unlike `init`, it leaves no array at zero."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(lambda: init(jax.random.key(0), config))
    return jax.tree.map(lambda x: np.asarray(scale * rng.normal(size=x.shape), x.dtype), shapes)


def gradient_matches_finite_difference(function, x, step=1e-2, tolerance=0.03):
    """Compare `jax.grad` with a central difference along the gradient."""
    gradient = np.asarray(jax.jit(jax.grad(function))(x))
    norm = np.linalg.norm(gradient)
    perturbation = step * gradient / norm
    slope = (function(x + perturbation) - function(x - perturbation)) / (2 * step)
    return norm > 0 and abs(slope / norm - 1) < tolerance


def write_photos(directory, count, size=32, seed=0):
    """Write `count` smooth random images, named 0.png, 1.png and so on."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, coarse in enumerate(sample_normal(count, 4, 4, 3, seed=seed)):
        flamejax.to_image(coarse / 2).resize((size, size)).save(directory / f"{index}.png")
    return directory


def save_latents(path, codes, names, generator):
    save_npz(path, "codes", generator, {"codes": codes, "names": np.array(names, str)})


def stub_reference_images(monkeypatch, direction):
    """Make every `--like` example give `direction`, so that it needs no face and no face model."""
    monkeypatch.setattr(
        "flamejax.cli.plans.read_example", lambda _, part, *a, **k: ReferenceImage(part, None)
    )
    monkeypatch.setattr("flamejax.editing.resolve.learn_from_example", lambda *_: direction)


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


def assert_distinct_cells(grid, column_count):
    """Assert that the last row of a grid of 128 px cells has `column_count` different images."""
    row = np.asarray(grid)[-132:, 4:]
    assert row.shape[1] == 132 * column_count
    assert len({cell.tobytes() for cell in np.hsplit(row, column_count)}) == column_count


def compute_class_mask(image, *class_names):
    """Return where the bundled parser finds `class_names` in an aligned face of 128 px or more."""
    probabilities = np.asarray(flamejax.parse(flamejax.load_parser(), flamejax.to_array(image)))
    mask = probabilities @ flamejax.region_of(class_names) > 0.5
    return np.kron(mask, np.ones((image.width // len(mask),) * 2, bool))


def run_cli(main, *args):
    main([str(arg) for arg in args])


def assert_cli_error(main, *args):
    """Run a command that must fail, and return its single-line error."""
    with pytest.raises(SystemExit) as exit_info:
        run_cli(main, *args)
    message = exit_info.value.code
    assert message.startswith("error: ")
    assert "\n" not in message
    return message


def list_public_names():
    """Return `(module, name)` for each entry of each `__all__` in the three packages."""
    paths = (path for name in PACKAGES for path in sorted((ROOT / name).rglob("*.py")))
    module_names = (
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in paths
        if re.search(r"^__all__\b", path.read_text("utf-8"), re.MULTILINE)
    )
    modules = map(importlib.import_module, module_names)
    return [(module, name) for module in modules for name in module.__all__]
