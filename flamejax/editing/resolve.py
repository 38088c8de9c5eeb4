"""Resolve edits to the latent offsets of one face, in a photo or in a video."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from jax.typing import ArrayLike

from flamejax.editing.eyewear import has_glasses, search_addition_factor, search_removal_factor
from flamejax.editing.groups import EditGroup, OrthogonalizedReference
from flamejax.latent.directions import hold_fixed
from flamejax.learning.pairs.reference import ReferenceImage
from flamejax.learning.reference import learn_from_example
from flamejax.model import Model
from flamejax.networks.generator import Generator
from flamejax.networks.parser import Parser

GroupSequence = tuple[EditGroup, ...]


class EditResolver:
    """Resolves edits for one face, and caches whatever does not depend on its latent code.

    Args:
        model: The model.
        get_image: Returns the aligned face. It is called only for a reference image or glasses.
        parser: Segments the face.
    """

    def __init__(self, model: Model, get_image: Callable[[], ArrayLike], parser: Parser) -> None:
        self._model, self._get_image, self._parser = model, get_image, parser
        self._reference_offsets: dict[ReferenceImage, np.ndarray] = {}

    def compute_offset(self, group: EditGroup) -> np.ndarray:
        """Compute a group's offset `(layers, dim)` at exactly the requested strength."""
        for reference in set(group.references) - self._reference_offsets.keys():
            direction = learn_from_example(self._model, reference, self._get_image(), self._parser)
            if isinstance(reference, OrthogonalizedReference):
                direction = hold_fixed(direction, *reference.others)
            self._reference_offsets[reference] = np.asarray(direction.offset)
        learnt = sum(self._reference_offsets[reference] for reference in group.references)
        return group.offset.reshape(self._model.generator.config.code_shape) + learnt

    def resolve_sequences(
        self, sequences: Iterable[GroupSequence], w: np.ndarray, generator: Generator
    ) -> dict[GroupSequence, np.ndarray]:
        """Compute the total offset of `w` after every prefix of `sequences`, the empty one first.

        Sequences with a common prefix, as in a sweep, share its entry. An edit of glasses is
        scaled until `generator` adds them to this face, or removes them.
        """
        offsets: dict[GroupSequence, np.ndarray] = {(): np.zeros_like(w)}
        for groups in sequences:
            for index, group in enumerate(groups):
                if groups[: index + 1] not in offsets:
                    start, offset = offsets[groups[:index]], self.compute_offset(group)
                    factor = self._search_factor(generator, group, w + start, offset)
                    offsets[groups[: index + 1]] = start + factor * offset
        return offsets

    def _search_factor(
        self, generator: Generator, group: EditGroup, w: np.ndarray, offset: np.ndarray
    ) -> float:
        if group.glasses_change > 0:
            return search_addition_factor(generator, w, offset, self._parser)
        if group.glasses_change == 0:
            return 1
        return search_removal_factor(generator, w, offset, self._parser) if self._has_glasses else 0

    @functools.cached_property
    def _has_glasses(self) -> bool:
        return has_glasses(self._parser, self._get_image())
