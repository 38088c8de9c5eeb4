"""Training batches as a pure function of the step index, so that resuming is exact."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from flamejax.data.archives import Labels
from flamejax.data.datasets import Dataset, StoredImage
from flamejax.errors import InputError, require_between
from flamejax.imaging.photos import to_array
from flamejax.training.tasks import Run
from flamejax.typechecks import check_types

# A dataset up to this size is decoded once and cached, because decoding is slower than a GPU step.
_MAX_CACHE_BYTES = 2 << 30
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Options for sampling from a dataset, with replacement."""

    dataset: Dataset
    mirror: bool = True
    """Flip each image horizontally with probability 0.5."""
    emphasise: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The oversampling factor for the images with each label."""


Data = Dataset | Sampler | Callable[[int], Any]
"""A dataset, or a pure function from a step index to this host's shard of the batch:
`{"images": (count, size, size, 3) in [-1, 1], "labels": {name: (count,)}}`, labels optional."""


class Batches:
    """A function `draw` from a step index to this host's batch shard, with dataset metadata."""

    count: int | None = None
    """The number of images in the dataset, if known."""

    def __init__(self, draw: Callable[[int], Any]) -> None:
        self.draw = draw

    @cached_property
    def first(self) -> Any:
        """The first batch, gathered from all hosts."""
        return multihost_utils.process_allgather(self.draw(0), tiled=True)

    @property
    def labels(self) -> Labels:
        """Each attribute's values over the dataset, or over the first batch if there is none."""
        return self.first.get("labels", {})

    def settings(self) -> dict[str, Any]:
        """Return the data settings that must be unchanged for a run to resume."""
        return {"data": hash_arrays(self.first)}


class _DatasetBatches(Batches):
    def __init__(self, sampler: Sampler, size: int, run: Run, labeled: bool) -> None:
        super().__init__(self._sample_batch)
        self._sampler, self._run, self._labeled = sampler, run, labeled
        self.count = len(sampler.dataset)
        cache_size = self.count if self.count * size * size * 3 <= _MAX_CACHE_BYTES else 0
        self._read_pixels = lru_cache(cache_size)(partial(sampler.dataset.read_pixels, size=size))
        self._decode_errors: dict[int, InputError] = {}
        require_between(1e-6, 1e6, emphasise=list(sampler.emphasise.values()))
        weights = np.ones(self.count)
        for name, factor in sampler.emphasise.items():
            weights[np.asarray(sampler.dataset.attribute(name), bool)] *= factor
        self._cumulative_probabilities = (np.cumsum(weights) / weights.sum())[:-1]

    @property
    def labels(self) -> Labels:
        return self._sampler.dataset.labels if self._labeled else {}

    def settings(self) -> dict[str, Any]:
        sampler = self._sampler
        return {
            "images": self.count,
            "data": sampler.dataset.digest(),
            "mirror": sampler.mirror,
            "emphasise": dict(sampler.emphasise),
        }

    def _sample_batch(self, step: int) -> dict[str, Any]:
        """Sample this host's shard of a batch. Only its images are decoded."""
        uniforms = np.random.default_rng([self._run.seed, step]).random((self._run.batch, 2))
        shards = np.array_split(uniforms, jax.process_count())
        quantiles, flip_samples = shards[jax.process_index()].T
        indices, decoded = zip(*map(self._sample_image, quantiles), strict=True)
        images = np.stack(decoded)
        if self._sampler.mirror:
            images[flip_samples < 0.5] = images[flip_samples < 0.5, :, ::-1]
        labels = {name: np.take(x, indices).astype(np.float32) for name, x in self.labels.items()}
        return {"images": to_array(images), "labels": labels}

    def _sample_image(self, quantile: float) -> tuple[int, np.ndarray]:
        """Read the image at `quantile`, which also seeds the replacement of a corrupt image."""
        dataset, retry_rng = self._sampler.dataset, np.random.default_rng(int(quantile * 2**53))
        index = int(np.searchsorted(self._cumulative_probabilities, quantile, "right"))
        while 2 * len(self._decode_errors) <= len(dataset):
            try:
                if index not in self._decode_errors:
                    return index, self._read_pixels(index)
            except InputError as error:
                if not isinstance(dataset.photos[index], StoredImage | str | Path):
                    raise
                if self._decode_errors.setdefault(index, error) is error:  # Atomic across threads.
                    _log.warning("%s Training continues without it.", error)
            index = int(retry_rng.integers(len(dataset)))
        raise InputError(
            f"Most of the images cannot be read. {self._decode_errors[min(self._decode_errors)]}"
        )


@check_types
def make_image_batches(data: Data, size: int, run: Run, labelled: bool = True) -> Batches:
    """Build the batch function for square images.

    Args:
        data: A dataset, a `Sampler`, or a function from a step index to this host's batch shard.
        size: The image resolution.
        run: Provides the batch size and the seed.
        labelled: Include a dataset's labels.

    Returns:
        Batches of `{"images": (count, size, size, 3), "labels": {name: (count,)}}`, where `count`
        is this host's shard of `run.batch`.

    Raises:
        InputError: If `data` has another type, an `emphasise` entry is invalid, or a function's
            images are not floats `(run.batch, size, size, 3)`.
    """
    if isinstance(data, Dataset | Sampler):
        sampler = data if isinstance(data, Sampler) else Sampler(data)
        return _DatasetBatches(sampler, size, run, labelled)
    if not callable(data):
        raise InputError(
            "`data` must be a dataset or a function of the step. Wrap files in "
            "flamejax.data.open_dataset, and photos in memory in flamejax.data.Dataset."
        )
    batches = Batches(data)
    images, expected_shape = batches.first["images"], (run.batch, size, size, 3)
    if images.shape != expected_shape or images.dtype.kind != "f":
        raise InputError(
            f"The images of a batch must be floats in [-1, 1] of shape {expected_shape}, "
            f"but are {images.dtype} of shape {images.shape}."
        )
    return batches


def hash_arrays(tree: Any) -> str:
    """Hash the values of a pytree's arrays."""
    digest = hashlib.sha256()
    for array in jax.tree.leaves(tree):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]
