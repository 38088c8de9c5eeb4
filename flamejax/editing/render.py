"""Resolve and render edits of many fits and latent codes, in shared batches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from flamejax.alignment.align import crop_photo
from flamejax.batching import choose_batch_size, map_batches
from flamejax.compositing.renderings import Renderings
from flamejax.editing.eyewear import mark_glasses_change
from flamejax.editing.groups import Edits, group_edits, warn_unreliable_edits
from flamejax.editing.resolve import EditResolver, GroupSequence
from flamejax.errors import InputError
from flamejax.files.networks import load_parser
from flamejax.fitting.batches import batch_photos
from flamejax.fitting.fit import Fit
from flamejax.learning.pairs.images import PAIR_RESOLUTION
from flamejax.model import Model, hash_mapping_network
from flamejax.networks.checks import require_latents
from flamejax.networks.generator import Generator, synthesize
from flamejax.networks.parser import Parser
from flamejax.typechecks import check_types

_BATCHES_PER_CHUNK = 4  # Only the last batch of a chunk of inputs is padded.
_UNBOUNDED_COUNT = 1 << 20


class _ResolvedFace(NamedTuple):
    generator: Generator
    latents: dict[GroupSequence, np.ndarray]
    """The latent code after each sequence of groups that is to be rendered."""


@check_types
def render_edits(
    model: Model,
    subjects: Iterable[Fit | np.ndarray],
    edits: Sequence[Edits],
    batch: int | None = None,
    *,
    parser: Parser | None = None,
) -> Iterator[Renderings]:
    """Render every input under every edit: a sweep, or one edit of many photos.

    Inputs are consumed a few batches at a time, and batches are split over the local devices.

    Args:
        model: The model.
        subjects: Fits, and latent codes `(layers, dim)`.
        edits: Alternatives, each as for `edit_photo`. `{}` is the unedited image.
        batch: The maximum batch size.
        parser: Segments the edits' regions. By default, the bundled one.

    Yields:
        Each input's `Renderings`, whose `.image(i)` is the result of `edits[i]`.

    Raises:
        InputError: If an edit or an input does not belong to `model`.
    """
    sequences = [group_edits(model, edit) for edit in edits]
    if not sequences:
        raise InputError("`edits` is empty. For the unedited image, pass [{}].")
    parser, space = parser or load_parser(), hash_mapping_network(model.generator)
    resolution, batch_size, has_photo = model.generator.config.size, 0, False
    image_count = len({prefix for groups in sequences for prefix in _list_prefixes(groups)})
    chunk_images = _BATCHES_PER_CHUNK * choose_batch_size(resolution, _UNBOUNDED_COUNT, batch)
    for chunk in batch_photos(subjects, max(1, chunk_images // image_count)):
        if not has_photo and (has_photo := any(isinstance(item, Fit) for item in chunk)):
            warn_unreliable_edits(model, [group for groups in sequences for group in groups])
            mark = partial(mark_glasses_change, generator=model.generator, parser=parser)
            sequences = [tuple(map(mark, groups)) for groups in sequences]
        resolved = [_resolve_input(model, space, item, sequences, parser) for item in chunk]
        faces = [face for item_faces in resolved for face in item_faces]
        count = sum(len(face.latents) for face in faces)
        batch_size = batch_size or choose_batch_size(resolution, count, batch)
        rendered = _render_faces(faces, batch_size)
        for item, item_faces in zip(chunk, resolved, strict=True):
            stacked = np.stack([next(rendered) for _ in item_faces], 1)
            images = dict(zip(item_faces[0].latents, stacked, strict=True))
            if isinstance(item, Fit):
                steps = [[images[x] for x in _list_prefixes(groups)] for groups in sequences]
                regions = [[group.region for group in groups] for groups in sequences]
                yield Renderings(steps, item.photo, item.frames, regions, parser)
            else:
                yield Renderings([[images[groups]] for groups in sequences])


def _list_prefixes(groups: GroupSequence) -> list[GroupSequence]:
    return [groups[:length] for length in range(len(groups) + 1)]


def _resolve_input(
    model: Model, space: str, item: Fit | np.ndarray, sequences: list[GroupSequence], parser: Parser
) -> list[_ResolvedFace]:
    """A photo needs an image after every group. A latent code needs only each sequence's last."""
    if not isinstance(item, Fit):
        w = np.asarray(require_latents("subjects", item, model.generator.config.code_shape))
        resolver = EditResolver(model, partial(synthesize, model.generator, w), parser)
        latents = {x: w + sum(map(resolver.compute_offset, x)) for x in sequences}
        return [_ResolvedFace(model.generator, latents)]
    item.require_space(space)
    faces, generators = [], item.tuned or [model.generator] * len(item.frames)
    for box, w, generator in zip(item.frames, item.codes, generators, strict=True):
        resolver = EditResolver(
            model, partial(crop_photo, item.photo, box, PAIR_RESOLUTION), parser
        )
        offsets = resolver.resolve_sequences(sequences, w, generator)
        faces.append(_ResolvedFace(generator, {x: w + offset for x, offset in offsets.items()}))
    return faces


def _render_faces(faces: Iterable[_ResolvedFace], batch_size: int) -> Iterator[np.ndarray]:
    """Yield each face's images. Consecutive faces with one generator share batches."""
    for _, run in itertools.groupby(faces, lambda face: id(face.generator)):
        generators, latents = zip(*run, strict=True)
        w = np.stack([row for face_latents in latents for row in face_latents.values()])
        images = map_batches(synthesize, generators[0], batch_size)(w)
        yield from np.split(images, np.cumsum(list(map(len, latents)))[:-1])
