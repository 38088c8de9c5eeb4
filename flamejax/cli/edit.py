"""`python -m flamejax.edit`: edit photos, videos, saved latent codes and generated images."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tyro.conf import Positional, UseAppendAction

from flamejax.cli import command
from flamejax.cli.inputs import (
    EditInput,
    collect_inputs,
    get_paths,
    is_latent_file,
    make_seed_inputs,
    skip_failed_inputs,
    split_photos,
)
from flamejax.cli.latents import LatentStore
from flamejax.cli.models import choose_model
from flamejax.cli.plans import MAX_RESULTS, Plan, list_direction_files, make_plan, read_references
from flamejax.cli.results import MAX_GRID_ROWS, ResultWriter, make_output_directory
from flamejax.cli.videos import write_video
from flamejax.compositing.renderings import Renderings
from flamejax.editing import FitOptions, fit_photos, render_edits
from flamejax.errors import InputError, require_between
from flamejax.files.atomic import check_outputs
from flamejax.files.networks import load_parser
from flamejax.fitting.fit import Fit
from flamejax.model import Model
from flamejax.networks.parser import Parser

_DEFAULT_FIT_OPTIONS = FitOptions()
_DEFAULT_TRUNCATION = 0.7


def run_edit(
    inputs: Positional[tuple[Path, ...]] = (),
    seeds: tuple[int, ...] = (),
    edit: command.RepeatedValues = (),
    out: Path = Path("edited"),
    model: str | None = None,
    parser: Path | None = None,
    like: command.RepeatedValues = (),
    styles: UseAppendAction[tuple[str, ...]] = (),
    between: int = 0,
    style_seed: int = 0,
    hold: command.RepeatedValues = (),
    animate: bool = False,
    crop: bool = False,
    jpeg: bool = False,
    fits: Path | None = None,
    forget: bool = False,
    truncation: float = _DEFAULT_TRUNCATION,
    label: int | None = None,
    any_model: bool = False,
    fitting: FitOptions = _DEFAULT_FIT_OPTIONS,
) -> None:
    """Edit photos, videos, saved latent codes or generated images.

    Writes STEM.png for each input, sheet.png with a grid of the steps, and codes.npz, which
    accumulates the unedited latent codes and can be a later input. A video keeps its name and its
    format.

    Args:
        inputs: Photos, videos, animated images, directories of photos, and latent code files.
        seeds: Generate an image for each seed.
        edit: NAME=STRENGTH, applied in order. NAME is one of the model's edits, a direction FILE,
            or FILE:KEY. STRENGTH may be a sweep FROM:TO:COUNT, such as smile=-1:1:5.
        out: The output directory.
        model: A name or a directory. By default, the model that matches the given files' latent
            space, or faces-128.
        parser: A face parser from `flamejax.train parser`, instead of the bundled one.
        like: PART=PHOTO transfers a reference photo's glasses, beard, hat, hair color or lip color.
        styles: NAME=COUNT samples COUNT styles, such as eyeglasses=16. NAME may be a file.
        between: The number of images to interpolate between consecutive styles.
        style_seed: The random seed for sampling styles.
        hold: Edits whose attributes must not change, such as pose.
        animate: Also save a sweep or the styles as STEM.gif.
        crop: Write the generator's aligned image, without compositing it into the photo.
        jpeg: Write STEM.jpg, which is smaller than a PNG but lossy in every pixel.
        fits: The directory that caches each photo's fit. By default, in the user cache directory.
        forget: Store no latent code: write no codes.npz, and do not use the fit cache.
        truncation: The truncation for seeds. 1 is the most diverse, and less has fewer artifacts.
        label: The class label for seeds, on a conditional model.
        any_model: Accept directions and latent codes of another generator, such as the one that
            this model was fine-tuned from.
    """
    require_between(0, 2**32 - 1, seeds=seeds, style_seed=style_seed)
    require_between(0, MAX_RESULTS, between=between)
    require_between(-10, 10, truncation=truncation)
    entries = itertools.chain(*edit, *hold, styles)
    files = [*filter(is_latent_file, inputs), *list_direction_files(list(entries))]
    if not files:
        command.reject_options("without a file of directions or latent codes", any_model=any_model)
    if not styles:
        command.reject_options("without --styles", between=between, style_seed=style_seed)
    if not (edit or like or styles):
        command.reject_options("without --edit, --like or --styles", hold=hold)
    if not seeds:
        command.reject_options(
            "without --seeds", truncation=truncation != _DEFAULT_TRUNCATION, label=label is not None
        )
    if forget:
        command.reject_options("with --forget", fits=fits)
    loaded_model = choose_model(model, [] if any_model else files)
    edits, edit_paths = split_photos("--edit", edit, loaded_model.directions)
    held, hold_paths = split_photos("--hold", hold, loaded_model.directions)
    assignments = [entry for entry in itertools.chain(*like) if "=" in entry]
    like_entries, like_paths = split_photos("--like", like, assignments)
    inputs = (*inputs, *edit_paths, *hold_paths, *like_paths)
    face_parser = load_parser(parser)
    references = read_references(like_entries, fitting.aligned, face_parser)
    files += [path for path, _ in references]
    reference_images = [reference for _, reference in references]
    plan = make_plan(
        loaded_model, edits, styles, held, between, style_seed, any_model, reference_images
    )
    edit_inputs = collect_inputs(inputs, loaded_model.generator, any_model)
    edit_inputs += make_seed_inputs(seeds, loaded_model.generator, truncation, label)
    if not edit_inputs:
        raise InputError("There are no inputs. Give photos, or --seeds 1 2 3.")
    _check_input_options(loaded_model, edit_inputs, bool(like), fitting, parser, fits, jpeg)
    directory = make_output_directory(out, plan, animate, jpeg)
    latent_store = LatentStore(out, loaded_model.generator)
    if not forget:
        check_outputs([latent_store.path], files)
    cache_directory = None if forget else fits or command.get_cache_directory("fits")

    with directory.reserve_names(edit_inputs, files, latent_store.read_sources()) as edit_inputs:
        videos = [item for item in edit_inputs if item.is_video]
        stills = [item for item in edit_inputs if not item.is_video]
        video_errors = (
            write_video(loaded_model, video, plan, directory, fitting, crop, face_parser)
            for video in videos
        )
        video_count = len(list(skip_failed_inputs(videos, video_errors, len(edit_inputs))))

        fitted = fit_photos(loaded_model, get_paths(stills), fitting, cache_directory)
        sources = (next(fitted) if item.latent is None else item.latent for item in stills)
        try:
            valid_sources = skip_failed_inputs(stills, sources, len(edit_inputs))
            rendered = _render_inputs(
                loaded_model, valid_sources, plan, latent_store, fitting.batch, face_parser
            )
            writer = ResultWriter(plan, directory, crop)
            writer.write_results(rendered, len(edit_inputs), video_count)
        finally:
            if not forget:
                latent_store.save()


def _check_input_options(
    model: Model,
    edit_inputs: Sequence[EditInput],
    has_references: bool,
    fitting: FitOptions,
    parser: Path | None,
    fits: Path | None,
    jpeg: bool,
) -> None:
    """Raise `InputError` for an option that applies to none of `edit_inputs`."""
    stills = [item for item in edit_inputs if not item.is_video]
    if not get_paths(edit_inputs):
        reason = "without a photo or a video"
        command.reject_options(
            reason,
            face=fitting.face != _DEFAULT_FIT_OPTIONS.face,
            refine=fitting.refine,
            tune=fitting.tune,
            lpips=fitting.lpips,
        )
        if not has_references:
            command.reject_options(reason, aligned=fitting.aligned, parser=parser)
    if not get_paths(stills):
        command.reject_options("without a photo", fits=fits)
    if not stills:
        command.reject_options("on a video", jpeg=jpeg, batch=fitting.batch)
    if model.domain != "faces":
        command.reject_options("without a face model", parser=parser)


def _render_inputs(
    model: Model,
    sources: Iterator[tuple[EditInput, Fit | np.ndarray]],
    plan: Plan,
    latent_store: LatentStore,
    batch_size: int | None,
    parser: Parser,
) -> Iterator[tuple[EditInput, Renderings]]:
    """Render only the steps that the grid shows or that are written, and record the latents."""
    pending: deque[EditInput] = deque()

    def record_latents(count: int | None) -> Iterator[Fit | np.ndarray]:
        for edit_input, source in itertools.islice(sources, count):
            pending.append(edit_input)
            latents = source.codes if isinstance(source, Fit) else source[None]
            latent_store.add_latents(edit_input, latents)
            yield source

    for count, edits in ((MAX_GRID_ROWS, plan.changes), (None, plan.changes[-plan.result_count :])):
        recorded = record_latents(count)
        for renderings in render_edits(model, recorded, edits, batch_size, parser=parser):
            yield pending.popleft(), renderings


def main(args: list[str] | None = None) -> None:
    command.run_command(run_edit, "flamejax.edit", args)
