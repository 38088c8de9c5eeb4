"""Find the strength at which glasses appear or disappear, which differs between faces."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from flamejax.compositing.regions import sum_class_probabilities, targets_class
from flamejax.editing.groups import EditGroup
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.parser import Parser, parse

# Areas are fractions of an aligned face. The parser finds only a part of thin frames.
_COMPLETE_AREA, _TRACE_AREA = 0.03, 0.003
_MARGIN = 1.15  # At the threshold itself, the frames are incomplete.
_ADDITION_FACTORS = (1, 1.1, 1.2, 1.3, 1.45, 1.6, 1.8)  # Larger factors distort the frames.
_REMOVAL_FACTORS = (0.4, 0.6, 0.8, 1, 1.3, 1.6)  # The smallest that suffices keeps the person.


def mark_glasses_change(group: EditGroup, generator: Generator, parser: Parser) -> EditGroup:
    """Set `glasses_change` by whether the group's offset, or its opposite, gives glasses."""
    if group.region is None or not targets_class(group.region, "glasses"):
        return group
    offset = group.offset.reshape(generator.config.code_shape)
    for factor in (1, -1, -2):
        face = synthesize(generator, np.asarray(generator.w_mean)[None] + factor * offset)
        if _measure_area(parser, face) >= _COMPLETE_AREA:
            return dataclasses.replace(group, glasses_change=1 if factor > 0 else -1)
    return group


def has_glasses(parser: Parser, face: ArrayLike) -> bool:
    """Whether the aligned `face` shows any part of a pair of glasses."""
    return _measure_area(parser, face) >= _TRACE_AREA


def search_addition_factor(
    generator: Generator, w: np.ndarray, offset: np.ndarray, parser: Parser
) -> float:
    """Find the smallest multiple of `offset`, from 1, that gives `w` complete glasses."""
    for factor in _ADDITION_FACTORS:
        face = synthesize(generator, w + factor / _MARGIN * offset)
        if _measure_area(parser, face) >= _COMPLETE_AREA:
            return factor
    return 1


def search_removal_factor(
    generator: Generator, w: np.ndarray, offset: np.ndarray, parser: Parser
) -> float:
    """Find the smallest multiple of `offset` that leaves no trace of glasses on `w`."""
    for factor in _REMOVAL_FACTORS:
        if not has_glasses(parser, synthesize(generator, w + factor / _MARGIN**2 * offset)):
            break
    return factor


def _measure_area(parser: Parser, face: ArrayLike) -> float:
    return float(sum_class_probabilities(parse(parser, np.clip(face, -1, 1)), "glasses").mean())
