"""Parse the ways to specify edits, and group the edits by region."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import cast

import jax
import numpy as np
from jax.typing import ArrayLike

from flamejax.compositing.regions import parts_of, region_of
from flamejax.errors import InputError, match_name
from flamejax.latent.directions import Direction, hold_fixed
from flamejax.latent.inversion import compute_latent_std
from flamejax.learning.pairs.reference import ReferenceImage
from flamejax.model import Model
from flamejax.typechecks import check_types

Edits = (
    Direction
    | ReferenceImage
    | str
    | tuple[str | Direction, float]
    | Mapping[str, float]
    | Sequence["Edits"]
)
"""A direction, a reference image, a model's edit by name, `(edit, strength)`, names mapped to
strengths, or a list of those."""

_MAX_OFFSET_STDS = 100  # In standard deviations of W. Two unrelated faces are 1.4 apart.
_MIN_SAME_EDIT_COSINE = 0.5
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OrthogonalizedReference(ReferenceImage):
    """A reference image whose direction is orthogonalized to `others` once it is learnt."""

    others: tuple[Direction, ...]


@check_types
def orthogonalize_edit(
    edit: Direction | ReferenceImage, *others: Direction
) -> Direction | ReferenceImage:
    """Apply `hold_fixed` to a direction, or to each direction learnt from a reference image.

    Args:
        edit: A direction, or a `read_example`.
        *others: The directions of the attributes to preserve.

    Returns:
        An edit that `edit_photo` accepts in place of `edit`.

    Raises:
        InputError: As for `hold_fixed`. For a reference image, when the edit is applied.
    """
    if isinstance(edit, Direction):
        return hold_fixed(edit, *others)
    previous = edit.others if isinstance(edit, OrthogonalizedReference) else ()
    return OrthogonalizedReference(edit.attribute, edit.dataset, (*previous, *others))


@dataclasses.dataclass(frozen=True)
class EditGroup:
    """The edits that share a region. Groups are composited in order, and compare by value."""

    region_classes: tuple[str, ...] | None
    """`None` is the whole crop box."""
    offset_bytes: bytes
    """The float32 sum of the directions' offsets."""
    references: tuple[ReferenceImage, ...]
    """Each of these adds an offset that depends on the face."""
    glasses_change: int = 0
    """1 if the directions add glasses, and -1 if they remove them. See `eyewear.py`."""

    @property
    def offset(self) -> np.ndarray:
        """The sum of the directions' offsets, flattened."""
        return np.frombuffer(self.offset_bytes, np.float32)

    @property
    def region(self) -> np.ndarray | None:
        """The region for the compositor, which is negative for a class that is removed."""
        if self.region_classes is None:
            return None
        return region_of(self.region_classes) - 2 * (self.glasses_change < 0) * region_of("glasses")


def group_edits(model: Model, edits: Edits) -> tuple[EditGroup, ...]:
    """Sum the edits of each region.

    Raises:
        InputError: If `edits` is invalid for `model`, or their sum is too large to render.
    """
    shape = model.generator.config.code_shape
    terms: dict[tuple[str, ...] | None, list[Direction | ReferenceImage]] = {}
    for term in _flatten_edits(model, edits):
        if isinstance(term, Direction) and term.vector.shape != shape:
            raise InputError(
                f"An edit has shape {term.vector.shape}, but this generator's latent codes have "
                f"{shape}. Of several styles, select one with styles[0]."
            )
        terms.setdefault(_list_classes(model, term), []).append(term)

    groups, total = [], np.zeros(shape)
    for classes, members in terms.items():
        offsets = (np.asarray(x.offset, np.float32) for x in members if isinstance(x, Direction))
        offset = sum(offsets, np.zeros(shape, np.float32))
        references = tuple(x for x in members if isinstance(x, ReferenceImage))
        total += offset
        if offset.any() or references:
            groups.append(EditGroup(classes, offset.tobytes(), references))
    if not np.sqrt(np.mean(total**2)) <= _MAX_OFFSET_STDS * compute_latent_std(model.generator):
        raise InputError(
            f"The edit moves a latent code by more than {_MAX_OFFSET_STDS} standard deviations, "
            "where the generator renders no image. Strengths are usually from -3 to 3."
        )
    return tuple(groups)


def warn_unreliable_edits(model: Model, groups: Sequence[EditGroup]) -> None:
    """Log a warning for each of `model.unreliable_edits` that is the nearest edit to a group."""
    edits = [*model.directions.items(), *((name, x.center) for name, x in model.styles.items())]
    names = set()
    for group in groups if model.unreliable_edits else ():
        matches = [
            (group.offset @ np.ravel(direction.vector), name)
            for name, direction in edits
            if _list_classes(model, direction) == group.region_classes
        ]
        projection, name = max(matches, default=(0, ""))
        if projection > _MIN_SAME_EDIT_COSINE * np.linalg.norm(group.offset):
            names.add(name)
    for name in sorted(names.intersection(model.unreliable_edits)):
        _log.warning(f"With this model, the edit {name} is unconvincing on most camera photos.")


def _list_classes(model: Model, edit: Direction | ReferenceImage) -> tuple[str, ...] | None:
    region = edit.region if model.domain == "faces" else None
    return None if region is None or np.all(region) else tuple(parts_of(region))


def _flatten_edits(model: Model, edits: object) -> Iterator[Direction | ReferenceImage]:
    match edits:
        case Direction() | ReferenceImage():
            yield edits
        case str():
            yield _get_direction(model, edits)
        case [str() | Direction() as edit, Real() | jax.Array() | np.ndarray() as strength]:
            yield _get_direction(model, edit) * cast(ArrayLike, strength)
        case Mapping() if not any(isinstance(x, str) for x in edits.values()):
            yield from _flatten_edits(model, edits.items())
        case Iterable() if not isinstance(edits, Mapping | jax.Array | np.ndarray):
            for item in edits:
                yield from _flatten_edits(model, item)
        case _:
            raise InputError(
                '`edits` takes names with strengths, such as {"smile": 1}, a Direction, or a list '
                f"of those, not {type(edits).__name__}. For an array, pass "
                "flamejax.Direction.from_offset(array)."
            )


def _get_direction(model: Model, edit: str | Direction) -> Direction:
    if isinstance(edit, Direction):
        return edit
    return model.directions[match_name(edit, model.directions, "edit")]
