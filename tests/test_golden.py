"""Golden outputs of the default model: every edit of three faces, a video, and a learned edit.

An image is stored as its difference from the input, averaged down to 64 px. After a deliberate
change, inspect the new results, and record them with `pytest -m slow -k golden --record-golden`.
"""

from pathlib import Path

import numpy as np
import pytest

import flamejax
from flamejax.learning import learn_from_pairs, make_pairs

pytestmark = pytest.mark.slow

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
SEEDS = {"man": 2, "woman": 1}


@pytest.fixture
def check_golden(request):
    def check_arrays(name, tolerance, arrays):
        path = GOLDEN_DIRECTORY / f"{name}.npz"
        if request.config.getoption("--record-golden"):
            np.savez_compressed(path, **{key: np.float16(x) for key, x in arrays.items()})
        expected = np.load(path)
        assert sorted(expected) == sorted(arrays)
        errors = {key: np.abs(actual - expected[key]).max() for key, actual in arrays.items()}
        assert {key: error for key, error in errors.items() if not error <= tolerance} == {}

    return check_arrays


def compute_difference(edited, original):
    difference = np.asarray(edited, float) - np.asarray(original)
    factor = len(difference) // 64
    return np.round(2 * difference.reshape(64, factor, 64, factor, 3).mean((1, 3))) / 2


def synthesize_photo(model, seed):
    w = flamejax.map_latents(model.generator, np.random.RandomState(seed).randn(512), 0.7)
    return flamejax.to_image(flamejax.synthesize(model.generator, w)).resize((256, 256))


@pytest.mark.parametrize("name", ["astronaut", *SEEDS])
def test_every_edit_matches_golden_output(default_model, astronaut, check_golden, name):
    photo = synthesize_photo(default_model, SEEDS[name]) if name in SEEDS else astronaut
    fit = flamejax.fit_photo(default_model, photo, aligned=name in SEEDS, refine=0)
    edits = {edit: {edit: 1} for edit in default_model.directions}
    edits |= {f"minus_{edit}": {edit: -1} for edit in ("smile", "eyeglasses")}
    edits["sequence"] = {"eyeglasses": 1, "lipstick": 1.5, "red_hair": 1}
    images = {key: flamejax.edit_photo(default_model, fit, edit) for key, edit in edits.items()}
    check_golden(name, 1, {key: compute_difference(x, photo) for key, x in images.items()})


def test_video_matches_golden_output(default_model, astronaut, check_golden):
    frames = [astronaut.crop((100 + 2 * n, 0, 356 + 2 * n, 256)) for n in range(3)]
    edited = flamejax.edit_frames(default_model, frames, {"eyeglasses": 1, "red_hair": 1}, refine=0)
    check_golden("video", 1, {"frames": np.stack(list(map(compute_difference, edited, frames)))})


def test_learned_direction_matches_golden_output(default_model, check_golden):
    pairs = make_pairs(default_model, "lipstick", count=4)
    direction = learn_from_pairs(default_model, pairs, keep=3, refine=0, localize=0).direction
    check_golden("learn", 0.01, {"offset": direction.offset, "region": direction.region})
