"""Train the face parser, with strong augmentation because the dataset is small."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image

from flamejax.alignment.crop_box import make_affine_coefficients
from flamejax.data.class_maps import make_class_map
from flamejax.data.masks import Segmented
from flamejax.files.networks import PARSER_FORMAT
from flamejax.imaging.photos import to_array
from flamejax.networks.parser import PARTS, Parser, ParserConfig, compute_class_logits, init_parser
from flamejax.training.batches import Batches
from flamejax.training.loop import train
from flamejax.training.muon import muon
from flamejax.training.tasks import SHORT_HALF_LIFE, Metrics, Run, StepContext, Task
from flamejax.typechecks import check_types

_RARE_CLASSES = ("eye_g", "hat")  # Each occurs in 5% of faces.
_RARE_WEIGHT = 4
_MAX_CACHED_FACES = 4096  # Decoded, they take 1 GB.
_BLURRED_FRACTION = 0.4  # The parser also segments the output of low-resolution generators.


@check_types
def train_parser(
    data: Segmented,
    run: Run = Run(),
    *,
    config: ParserConfig = ParserConfig(),
    learning_rate: float = 0.003,
) -> Parser:
    """Train a face parser.

    The loss is cross-entropy plus the Dice loss, which weights classes equally whatever their area.

    Args:
        data: Aligned faces with CelebAMask-HQ's masks.
        run: The step count, the batch size and the output directory.
        config: The architecture.
        learning_rate: Muon's peak learning rate.

    Returns:
        The parser, with the moving average of its weights.

    Raises:
        InputError: If `learning_rate` is outside [0, 1], and as `train` does.
    """

    def compute_loss(
        params: Parser, frozen_params: None, batch: Any, step: StepContext
    ) -> tuple[jax.Array, Metrics]:
        logits = compute_class_logits(params, batch["images"])
        targets = jax.nn.one_hot(batch["parts"], len(PARTS))
        cross_entropy = optax.softmax_cross_entropy(logits, targets).mean((1, 2))
        probabilities = jax.nn.softmax(logits)
        overlap, areas = (x.sum((1, 2)) for x in (probabilities * targets, probabilities + targets))
        dice = jnp.mean((2 * overlap + 10) / (areas + 10), 1)
        return cross_entropy + 1 - dice, {"cross_entropy": cross_entropy, "dice": dice}

    task = Task(
        init_parser(jax.random.key(run.seed), config),
        compute_loss,
        muon(learning_rate, run.length),
        half_life=SHORT_HALF_LIFE,
        save=PARSER_FORMAT.save,
        settings={"network": "parser", "learning_rate": learning_rate, **vars(config)},
    )
    batches = Batches(_AugmentedDataset(data, config.size, run).sample_batch)
    return jax.device_put(train(task, batches, run))


class _AugmentedDataset:
    """Faces and class maps, with random rotation, scale, shift, flip, color jitter and blur."""

    def __init__(self, data: Segmented, size: int, run: Run) -> None:
        self._size, self._run = size, run
        mask_names = [data.list_masks(index) for index in range(len(data))]
        # Exclude photos without masks, whose target would be all background.
        weights = np.array(
            [_RARE_WEIGHT if x & set(_RARE_CLASSES) else bool(x) for x in mask_names], float
        )
        self._probabilities = weights / weights.sum()

        @functools.lru_cache(_MAX_CACHED_FACES)
        def read_example(index: int) -> tuple[Image.Image, Image.Image]:
            photo = data.read_photo(index).resize((2 * size,) * 2)
            return photo, make_class_map(data, index, 2 * size)

        self._read_example = read_example

    def sample_batch(self, step: int) -> dict[str, np.ndarray]:
        """Sample this host's shard of the batch for `step`."""
        shards = np.array_split(np.arange(self._run.batch), jax.process_count())
        indices = shards[jax.process_index()].tolist()
        examples = [
            self._sample_example(np.random.default_rng([self._run.seed, step, n])) for n in indices
        ]
        images, class_maps = map(np.stack, zip(*examples, strict=True))
        return {"images": images, "parts": class_maps}

    def _sample_example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = int(rng.choice(len(self._probabilities), p=self._probabilities))
        photo, class_map = self._read_example(index)
        size, center = self._size, self._size * (1 + 1j)
        similarity = np.exp(complex(rng.normal(0, 0.06), rng.normal(0, 0.08)))
        shift = size * complex(*rng.normal(0, 0.05, 2))
        coefficients = make_affine_coefficients(similarity, center + shift - similarity * center)
        affine = photo.size, Image.Transform.AFFINE, coefficients
        photo = photo.transform(*affine, Image.Resampling.BILINEAR, fillcolor="gray")
        is_blurred = rng.random() < _BLURRED_FRACTION
        resolution = round(size * rng.uniform(0.25, 0.6)) if is_blurred else size
        image = to_array(photo.resize((resolution, resolution)).resize((size, size)))
        class_map = class_map.transform(*affine).resize((size, size), Image.Resampling.NEAREST)
        labels = np.asarray(class_map)
        gray = image.mean(-1, keepdims=True)
        image = (gray + rng.uniform(0.2, 1.4) * (image - gray)) * rng.uniform(0.7, 1.2)
        image = (image + rng.normal(0, 0.12) + rng.normal(0, 0.05, 3)).astype(np.float32)
        return (image[:, ::-1], labels[:, ::-1]) if rng.random() < 0.5 else (image, labels)
