"""Convert drawings to photos, and photos to drawings."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image

from advaejax.changes import Changes, compute_bounds, decode_clipped, make_change_region
from advaejax.drawings import read_lines
from advaejax.lines import STROKES, THRESHOLD, line_drawing
from advaejax.model import VAE, Code, encode, encode_drawing
from flamejax import InputError, Photo, align_photo, load_parser, parse
from flamejax.alignment import AlignmentOptions, map_photos, unwrap_result
from flamejax.compositing import EditSegmentation, Renderings, make_region_mask
from flamejax.errors import require_between
from flamejax.imaging import PhotoLike
from flamejax.typechecks import check_types


@check_types
def sketch_photo(
    vae: VAE,
    drawing: PhotoLike,
    values: Mapping[str, float] | None = None,
    *,
    style: jax.Array | None = None,
    **framing: Any,
) -> Image.Image:
    """Render a photo of the face in a drawing.

    Args:
        vae: A drawing model, such as "faces-drawing".
        drawing: A scan, a pencil sketch or lines on a transparent background.
        values: Attributes that the drawing does not determine, such as `{"blond_hair": 1}`.
        style: A z_o from `read_style`, which sets the background and the lighting.
        **framing: `aligned` and `face`, as in `flamejax.alignment.AlignmentOptions`.

    Returns:
        The aligned image, at the model's resolution.

    Raises:
        InputError: If `vae` is not a drawing model, `values` is invalid, or the drawing cannot be
            read or has no detectable face or no lines.
    """
    changes: Changes = [values or {}] if style is None else [style, values or {}]
    results = sketch_photos(vae, [drawing], [changes], AlignmentOptions(**framing))
    return unwrap_result(results).crop(-1)


@check_types
def sketch_photos(
    vae: VAE,
    drawings: Iterable[PhotoLike],
    steps: Sequence[Changes],
    framing: AlignmentOptions | None = None,
) -> Iterator[Renderings | InputError]:
    """Render each drawing as a photo at each step.

    Args:
        vae: A drawing model.
        drawings: Paths, file objects, PIL images or uint8 arrays.
        steps: For each step, a list of changes: values by attribute name, or a replacement z_o.
        framing: How the drawings are aligned.

    Returns:
        An iterator over each drawing's renderings, which are its lines and then each step, or its
        `InputError` if it is invalid.

    Raises:
        InputError: If `vae` is not a drawing model, or a step has an unknown attribute or a value
            outside [-100, 100].
    """
    if vae.config.variant != "drawing":
        raise InputError('This model reads no drawings. Train one with `variant="drawing"`.')
    plans = [_plan_stages(vae, changes) for changes in steps]

    def render_steps(drawing: Photo) -> Renderings:
        faces = read_lines(drawing, vae.config.size, framing or AlignmentOptions())
        images = [
            np.stack([_composite_stages(vae, lines, *plan) for lines in faces]) for plan in plans
        ]
        return Renderings([[x] for x in (faces, *images)])

    return map_photos(render_steps, drawings)


def _plan_stages(vae: VAE, changes: Changes) -> tuple[Code, list[np.ndarray | None]]:
    """Return the bounds before `changes` and after each attribute, and each attribute's region."""
    stages: list[Changes] = [[]]
    regions: list[np.ndarray | None] = []
    for index, change in enumerate(changes):
        if not isinstance(change, Mapping):
            stages.append(changes[: index + 1])
            regions.append(None)
            continue
        for count, name in enumerate(change, 1):
            stages.append([*changes[:index], dict(itertools.islice(change.items(), count))])
            regions.append(make_change_region([{name: 1}]))
    return compute_bounds(vae, stages), regions


def _composite_stages(
    vae: VAE, lines: np.ndarray, bounds: Code, regions: list[np.ndarray | None]
) -> np.ndarray:
    """Limit each attribute's change to its region. Otherwise blond hair also lightens the skin."""
    stages = np.asarray(decode_clipped(vae, bounds, encode_drawing(vae, lines), lines))
    probabilities, image = [parse(load_parser(), stage) for stage in stages], stages[0]
    for index, region in enumerate(regions):
        change = stages[index + 1] - stages[index]
        if region is not None:
            before, after = probabilities[index], probabilities[index + 1]
            mask = make_region_mask(EditSegmentation(region, before, before, after))
            change *= np.asarray(jax.image.resize(mask, lines.shape, "linear"))
        image = image + change
    return image


@check_types
def read_style(vae: VAE, portrait: PhotoLike, aligned: bool = False) -> jax.Array:
    """Encode a portrait's background and lighting.

    Args:
        vae: The model.
        portrait: A path, a file object, a PIL image or a uint8 array.
        aligned: The portrait is already aligned, so face detection is skipped.

    Returns:
        Its z_o, `(other_dim,)`.

    Raises:
        InputError: If the portrait cannot be read or aligned.
    """
    return encode(vae, align_photo(portrait, "faces", vae.config.size, aligned)).other


@check_types
def draw_photos(
    photos: Iterable[PhotoLike],
    framing: AlignmentOptions | None = None,
    *,
    size: int = 64,
    stroke: float = STROKES[0],
    threshold: float = THRESHOLD,
) -> Iterator[Renderings | InputError]:
    """Convert each photo's aligned face to a line drawing.

    Args:
        photos: Paths, file objects, PIL images or uint8 arrays.
        framing: How the photos are aligned.
        size: The drawings' resolution, from 16 to 2048.
        stroke: As for `line_drawing`, from 0.3 to 10.
        threshold: As for `line_drawing`, from 0 to 1.

    Returns:
        An iterator over each photo's renderings, or its `InputError` if it cannot be read or
        aligned.

    Raises:
        InputError: If `size`, `stroke` or `threshold` is out of range.
    """
    require_between(0.3, 10, stroke=stroke)
    require_between(0, 1, threshold=threshold)
    require_between(16, 2048, size=size)

    def render_lines(photo: Photo) -> Renderings:
        _, boxes, faces, _ = (framing or AlignmentOptions()).align(photo, "faces", size)
        lines = np.asarray(line_drawing(faces, threshold, stroke=stroke))
        return Renderings([[faces, lines]], photo, boxes, [[None]])

    return map_photos(render_lines, photos)
