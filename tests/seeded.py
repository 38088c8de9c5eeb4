"""The seeded reference cases in `ports/bundled/` and `tests/reference/seeded/`."""

from pathlib import Path

import numpy as np

from ports import seeded

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
CONTAINER_DIRECTORY = REFERENCE_DIRECTORY / "containers"
make_images = seeded.make_images


def _get_directory(case):
    return (
        seeded.BUNDLED_DIRECTORY
        if case.startswith("composition")
        else REFERENCE_DIRECTORY / "seeded"
    )


def make_checkpoint(case):
    return seeded.make_checkpoint(case, _get_directory(case))


def load_expected(case):
    return seeded.load_expected(case, _get_directory(case))


def make_vgg_weights():
    """Random weights under the names of timm's VGG16 and of the `lpips` package's heads."""
    rng, trunk, input_width = np.random.RandomState(16), {}, 3
    layers = 0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28
    for layer, width in zip(layers, [64] * 2 + [128] * 2 + [256] * 3 + [512] * 6, strict=True):
        kernel = rng.uniform(-1, 1, (width, input_width, 3, 3)) * np.sqrt(6 / (9 * input_width))
        trunk[f"features.{layer}.weight"] = kernel.astype(np.float32)
        trunk[f"features.{layer}.bias"] = rng.uniform(-0.1, 0.1, width).astype(np.float32)
        input_width = width
    heads = [rng.uniform(0, 1, (1, n, 1, 1)).astype(np.float32) for n in (64, 128, 256, 512, 512)]
    return trunk, {f"lin{stage}.model.1.weight": head for stage, head in enumerate(heads)}
