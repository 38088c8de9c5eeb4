"""The keys of the settings in a run's `config.json`.

A stored setting whose key is no longer current is not compared, so after a recipe field is renamed,
an old run would resume with another value. Migrate the key in `files/migrations.py` instead.
"""

import json

import numpy as np
import pytest

import advaejax
from flamejax import training
from flamejax.data import Dataset, Segmented
from flamejax.networks import ParserConfig
from flamejax.training.step import compile_step
from tests.test_adversarial import make_single_device_mesh
from tests.test_pairs import write_mask_dataset

PHOTOS = Dataset(np.zeros((2, 8, 8, 3), np.uint8), {"smiling": [True, False]})
RUN_KEYS, DATASET_KEYS = "network batch seed float32 data", "images mirror emphasise"
EXPECTED_KEYS = {
    "generator": f"""{DATASET_KEYS} start start_weights widths discriminator_widths group domain
        learning_rate discriminator_rate r1 path_length half_life head_start freeze_mapping
        frozen_levels augmented""",
    "encoder": f"""{DATASET_KEYS} model start_weights new widths depths size learning_rate pull
        offsets features samples imagenet perceptual blurred""",
    "judge": f"{DATASET_KEYS} attributes learning_rate",
    "parser": "widths learning_rate",
    "vae": f"""{DATASET_KEYS} variant widths other_dim learning_rate beta features attributes alpha
        sigma""",
}


@pytest.mark.parametrize("network", EXPECTED_KEYS)
@pytest.mark.slow
def test_stored_setting_keys_are_stable(network, model_4px, model_8px, tmp_path, monkeypatch):
    def trace_step(task, batches, run, state):
        """Replace the training loop: trace one step, and compile nothing."""
        step = compile_step(task, make_single_device_mesh(), run)
        _, metrics = step.eval_shape(state, task.frozen_params, batches.first, False)
        assert metrics["loss"].shape == ()
        return []

    monkeypatch.setattr("flamejax.training.loop._iterate_checkpoints", trace_step)
    run = training.Run(out=tmp_path / "run", steps=2, batch=4)
    match network:
        case "generator":
            recipe = training.GeneratorRecipe(head_start=0)  # Its default is not stored.
            training.train_generator(PHOTOS, run, recipe, start=model_4px)
        case "encoder":
            training.train_encoder(model_8px, PHOTOS, run)
        case "judge":
            training.train_judge(PHOTOS, run)
        case "parser":
            masks = Segmented(write_mask_dataset(tmp_path / "masks"))
            training.train_parser(masks, run, config=ParserConfig((16, 16)))
        case "vae":
            advaejax.train_vae(PHOTOS, run, advaejax.VAERecipe(variant="drawing", widths=(4, 2)))
    settings = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert settings["network"] == network
    assert settings.keys() == {*RUN_KEYS.split(), *EXPECTED_KEYS[network].split()}
