"""Regions, which are the segmentation classes that an edit may change, and their masks."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from flamejax.attributes import HEAD, SKIN, SURROUNDINGS
from flamejax.compositing.config import CONFIG
from flamejax.errors import InputError, match_name
from flamejax.imaging.filters import smoothstep
from flamejax.networks.parser import PARTS, Parser, parse
from flamejax.typechecks import check_types


@check_types
def region_of(parts: str | Iterable[str]) -> np.ndarray:
    """Make a direction's `region` from class names.

    Args:
        parts: A name in `PARTS`, or several.

    Returns:
        `(len(PARTS),)`: 1 for the named classes, and 0 for the others.

    Raises:
        InputError: If a name is not in `PARTS`.
    """
    names = [parts] if isinstance(parts, str) else parts
    return np.isin(PARTS, [match_name(name, PARTS, "face part") for name in names]).astype("f")


@check_types
def parts_of(region: ArrayLike) -> list[str]:
    """List the class names in a direction's `region`.

    Args:
        region: `(..., len(PARTS))`. Leading axes are merged by union.

    Returns:
        The names, in the order of `PARTS`.

    Raises:
        InputError: If the last axis of `region` has another length.
    """
    if np.shape(region)[-1:] != (len(PARTS),):
        raise InputError(f"`region` must have shape (..., {len(PARTS)}), not {np.shape(region)}.")
    return [PARTS[i] for i in np.flatnonzero(np.reshape(region, (-1, len(PARTS))).any(0))]


ABOVE_NECK = region_of(HEAD) - region_of("neck")
CLASS_EQUIVALENCE = np.maximum(
    np.eye(len(PARTS), dtype="f"), np.outer(region_of(SKIN), region_of(SKIN))
)
"""`(classes, classes)`: 1 for two classes that have no visible boundary between them."""


def sum_class_probabilities(probabilities: jax.Array, *names: str) -> jax.Array:
    """Sum `(..., classes)` over the named classes, giving `(..., 1)`."""
    return probabilities @ region_of(names)[:, None]


def covers_head(region: ArrayLike) -> jax.Array:
    """Whether `region` contains every class above the neck."""
    return jnp.all((jnp.asarray(region) != 0) >= ABOVE_NECK)


def targets_class(region: ArrayLike, name: str) -> jax.Array:
    """Whether `region` contains the class `name`, and is smaller than the head."""
    return (jnp.asarray(region)[PARTS.index(name)] != 0) & ~covers_head(region)


def removes_glasses(region: ArrayLike) -> bool:
    """Whether `region` is negative for glasses, which marks an edit that takes them off."""
    return bool(np.asarray(region)[PARTS.index("glasses")] < 0)


def feather_mask(probability: jax.Array) -> jax.Array:
    """Make a mask that is 1 where `probability` is high, and falls to 0 a few pixels outside."""
    return CONFIG.feather(CONFIG.class_probability(probability))


class EditSegmentation(NamedTuple):
    """An edit's region, and class probabilities `(size, size, classes)` of three aligned images."""

    region: ArrayLike
    photo: jax.Array
    source: jax.Array
    """Of the rendering before the edit."""
    edited: jax.Array
    """Of the rendering after the edit."""

    @classmethod
    def from_images(
        cls, parser: Parser, region: ArrayLike, *images: ArrayLike
    ) -> "EditSegmentation":
        """Segment the aligned photo and the two renderings, in that order."""
        return cls(region, *(parse(parser, image) for image in images))

    def compute_coverage(self, classes: ArrayLike) -> jax.Array:
        """Where the photo has one of `classes`, or the edit adds one: `(size, size, 1)`."""
        return jnp.maximum(self.photo @ classes, (self.edited - self.source) @ classes)[..., None]

    @property
    def selected_classes(self) -> jax.Array:
        """`region` as 0 and 1."""
        return (jnp.asarray(self.region) != 0).astype(jnp.float32)

    @property
    def reachable_classes(self) -> jax.Array:
        """The classes that the feathered edge may overlap. On the surroundings it makes a halo."""
        return jnp.maximum(self.selected_classes, 1 - region_of(SURROUNDINGS))


@check_types
@jax.jit
def make_region_mask(segmentation: EditSegmentation) -> jax.Array:
    """Compute the weight with which an edit applies at each pixel.

    Args:
        segmentation: The edit's region, and the class probabilities.

    Returns:
        `(size, size, 1)`, from 0 to 1, at the parser's resolution.
    """
    selected = segmentation.selected_classes
    outline = CONFIG.head_outline(segmentation.compute_coverage(segmentation.reachable_classes))
    # Hair touches the lips of a turned head, and a beard surrounds them.
    excludes_lips = sum_class_probabilities(selected, "lips", "mouth")[0] == 0
    lips = CONFIG.protected_lips(sum_class_probabilities(segmentation.photo, "lips", "mouth"))
    mask = feather_mask(segmentation.compute_coverage(selected))
    # The neck continues beyond the crop box, and the parser ends it in a line on a bare chest.
    rows = jnp.linspace(0, 1, len(mask))[:, None, None]
    neck = sum_class_probabilities(segmentation.photo, "neck") * smoothstep(rows, *CONFIG.neck_fade)
    return mask * outline * (1 - excludes_lips * lips) * (1 - neck)
