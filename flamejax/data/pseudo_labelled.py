"""Aligned faces whose masks and labels are predicted by the face parser and the classifier."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from flamejax.batching import map_batches, split_batches
from flamejax.compositing.regions import region_of
from flamejax.data.class_maps import MASKS_BY_CLASS
from flamejax.files.networks import load_judge, load_parser
from flamejax.imaging.photos import to_array
from flamejax.networks.classifier import classify
from flamejax.networks.parser import Parser, parse

_BATCH_SIZE = 16
_MIN_AREA_FRACTION = 0.015  # False-positive glasses and hats cover less of the image.
_SMALL_CLASSES = ("eyes", "brows", "mouth", "lips", "ears", "nose")
_CLASSES_BY_MASK = {mask: [name] for name, masks in MASKS_BY_CLASS.items() for mask in masks} | {
    "skin": ["forehead", "cheeks", "jaw"]
}


class PseudoLabelledDataset:
    """The interface of `Segmented`, with CelebAMask-HQ's mask names. `name` appears in messages."""

    def __init__(
        self, name: str, faces: Sequence[Image.Image], parser: Parser | None = None
    ) -> None:
        self.path, self._faces, self._parser = name, faces, parser or load_parser()
        self._get_class_map = functools.cache(self._predict_class_map)

    def __len__(self) -> int:
        return len(self._faces)

    def read_photo(self, index: int) -> Image.Image:
        return self._faces[index]

    @functools.cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """A boolean array `(count,)` for each attribute, predicted by the bundled classifier."""
        classifier = load_judge()
        size = classifier.network.config.size
        predict = map_batches(classify, classifier, _BATCH_SIZE)
        images = (to_array(face.resize((size, size))) for face in self._faces)
        batches = split_batches(images, _BATCH_SIZE)
        logits = np.concatenate([predict(np.stack(batch)) for batch in batches])
        return dict(zip(classifier.attributes, logits.T > 0, strict=True))

    def _predict_class_map(self, index: int) -> np.ndarray:
        """Return the most probable class index of each pixel."""
        probabilities = np.asarray(parse(self._parser, to_array(self.read_photo(index))))
        return probabilities.argmax(-1).astype("u1")

    def _make_mask(self, index: int, classes: Sequence[str]) -> np.ndarray:
        return region_of(classes)[self._get_class_map(index)]

    def list_masks(self, index: int) -> set[str]:
        """Return the names of the masks that are present in the face at `index`."""
        return {
            mask
            for mask, classes in _CLASSES_BY_MASK.items()
            if self._make_mask(index, classes).mean()
            > (0 if classes[0] in _SMALL_CLASSES else _MIN_AREA_FRACTION)
        }

    def read_mask(self, index: int, parts: Iterable[str], size: int) -> np.ndarray:
        """Return the union of the masks named in `parts`, as floats `(size, size)` in [0, 1]."""
        classes = [name for mask in parts for name in _CLASSES_BY_MASK.get(mask, ())]
        image = Image.fromarray(self._make_mask(index, classes))
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
