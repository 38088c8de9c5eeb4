"""A command's inputs: photos, videos, saved latent codes and seeds."""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from flamejax.cli import command
from flamejax.errors import InputError
from flamejax.files.atomic import hash_file, read_source_hash
from flamejax.files.external.containers import is_array_file
from flamejax.files.latents import load_codes
from flamejax.files.video.rewrite import is_video_or_animation
from flamejax.imaging.photos import is_image_name, is_video_name, list_images
from flamejax.model import hash_mapping_network
from flamejax.networks.generator import Generator, map_latents


@dataclasses.dataclass(frozen=True)
class EditInput:
    """One input: the path of a photo or a video, or a latent code."""

    name: str
    """The stem of its output files."""
    source: str
    """A hash of its contents, which distinguishes the outputs of inputs with the same name."""
    path: Path | None = None
    latent: np.ndarray | None = None
    is_video: bool = False


def _hash_values(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def is_latent_file(path: Path) -> bool:
    return path.is_file() and is_array_file(path)


def split_photos(
    flag: str, occurrences: command.RepeatedValues, names: Collection[str]
) -> tuple[list[str], list[Path]]:
    """Split the arguments of `flag` into its values and the input paths that followed them.

    A list option consumes every argument up to the next flag, as in `--edit smile=1 me.jpg`. The
    first argument of each occurrence is always a value, as is each of `names`.
    """
    known = {name.casefold() for name in names}
    values, paths = [], []
    for arguments in occurrences:
        if not arguments:
            raise InputError(f"{flag} needs a value.")
        values.append(arguments[0])
        for entry in arguments[1:]:
            is_path = (
                is_image_name(Path(entry).name) or is_video_name(entry) or Path(entry).is_dir()
            )
            if entry and is_path and entry.casefold() not in known:
                paths.append(Path(entry))
            else:
                values.append(entry)
    return values, paths


def collect_photos(inputs: Sequence[Path]) -> list[EditInput]:
    """Return an input for each photo in `inputs`, expanding directories."""
    if not inputs:
        raise InputError("There are no inputs. Give images, or directories of images.")
    return [_make_photo_input(path) for entry in inputs for path in _list_photo_paths(entry)]


def get_paths(edit_inputs: Iterable[EditInput]) -> list[Path]:
    return [edit_input.path for edit_input in edit_inputs if edit_input.path]


def _list_photo_paths(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    # An output directory may be an input, but the image grid in it is skipped.
    photos = [x for x in list_images(path) if x.name != "sheet.png" or read_source_hash(x) is None]
    if video_count := sum(is_video_name(x.name) for x in path.iterdir()):  # Such as Live Photos.
        command.print_stderr(
            f"Skipping {video_count} videos in {path}. Pass their paths to include them."
        )
    if not photos:
        raise InputError(f"{path} contains no photos.")
    return photos


def _make_photo_input(path: Path) -> EditInput:
    try:
        return EditInput(path.stem, hash_file(path), path)
    except OSError:  # The error is reported, and the file skipped, when it is processed.
        return EditInput(path.stem, _hash_values(path), path)


def collect_inputs(
    inputs: Sequence[Path], generator: Generator, any_model: bool
) -> list[EditInput]:
    """Return the inputs in photos, videos, directories and latent code files, in order."""
    edit_inputs: list[EditInput] = []
    for path in inputs:
        if is_latent_file(path):
            entries = zip(*load_codes(path, generator, any_model=any_model), strict=True)
            edit_inputs += [
                EditInput(name, _hash_values(w.tobytes()), latent=w) for name, w in entries
            ]
        else:
            photo_files = zip(photos := collect_photos([path]), get_paths(photos), strict=True)
            edit_inputs += [
                dataclasses.replace(x, is_video=is_video_or_animation(file))
                for x, file in photo_files
            ]
    return edit_inputs


def make_seed_inputs(
    seeds: Sequence[int], generator: Generator, truncation: float, label: int | None
) -> list[EditInput]:
    """Return an input with a sampled latent code for each seed."""
    if not seeds:
        return []
    class_count, space = generator.config.classes, hash_mapping_network(generator)
    if label not in (range(class_count) if class_count else [None]):
        requirement = (
            f"needs a --label from 0 to {class_count - 1}" if class_count else "takes no --label"
        )
        raise InputError(f"This model {requirement}.")
    # NVIDIA's tools sample z this way, so a seed gives the same image as there.
    z = np.array([np.random.RandomState(seed).randn(generator.config.z_dim) for seed in seeds])
    latents = np.asarray(map_latents(generator, z, truncation, label))
    return [
        EditInput(f"seed{seed:04d}", _hash_values(space, seed, truncation, label), latent=latent)
        for seed, latent in zip(seeds, latents, strict=True)
    ]


def skip_failed_inputs[Result](
    edit_inputs: Sequence[EditInput],
    results: Iterable[Result | InputError],
    total_count: int | None = None,
) -> Iterator[tuple[EditInput, Result]]:
    """Yield each input with its result. Print and skip an error, or raise it for a sole input.

    `total_count` is the number of the command's inputs, if `edit_inputs` is a subset.
    """
    for edit_input, result in zip(edit_inputs, results, strict=True):
        if not isinstance(result, InputError):
            yield edit_input, result
        elif (total_count or len(edit_inputs)) == 1:
            raise result
        else:
            command.print_stderr(command.format_error(result))
