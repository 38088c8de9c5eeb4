"""Parse `--edit` and `--styles` into the edits that are applied to every input."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from flamejax.cli.command import parse_float, reject_options
from flamejax.editing.groups import group_edits, orthogonalize_edit
from flamejax.errors import InputError, match_name
from flamejax.files.external.containers import is_array_file
from flamejax.files.latents import load_direction
from flamejax.latent.directions import Direction, hold_fixed
from flamejax.latent.styles import (
    StyleManifold,
    fit_style_manifold,
    interpolate_styles,
    sample_styles,
)
from flamejax.learning.pairs.reference import ReferenceImage, read_example
from flamejax.model import Model
from flamejax.networks.parser import Parser

MAX_RESULTS = 256
_MAX_VALUE = 1_000_000


class EditStep(NamedTuple):
    caption: str
    change: Any
    """The cumulative changes up to this step. For FLAME, a list of edits."""


class Plan(NamedTuple):
    steps: list[EditStep]
    """Starts at the unedited latent code. Steps before the results appear only in the grid."""
    result_count: int
    """The number of final steps that are written: 1, or the length of a sweep."""

    @property
    def captions(self) -> list[str]:
        return [step.caption for step in self.steps]

    @property
    def changes(self) -> list[Any]:
        return [step.change for step in self.steps]


def chain_steps(start: EditStep, entries: Sequence[Sequence[EditStep]]) -> Plan:
    """Accumulate the entries' changes. One entry may have several variants, and is applied last."""
    steps, sweeps = [start], [variants for variants in entries if len(variants) > 1]
    if len(sweeps) > 1:
        raise InputError("Give one sweep or one set of styles at a time.")
    for caption, change in (variants[0] for variants in entries if len(variants) == 1):
        steps.append(EditStep(caption, steps[-1].change + change))
    sweep_steps = [
        EditStep(text, steps[-1].change + change) for sweep in sweeps for text, change in sweep
    ]
    return Plan(steps + sweep_steps, len(sweep_steps) or 1)


def _parse_file_and_key(name: str) -> tuple[Path, str | None] | None:
    for path, key in ((name, None), name.rpartition(":")[::2]):
        if is_array_file(path):
            return Path(path), key
    return None


def list_direction_files(entries: Sequence[str]) -> list[Path]:
    """List the direction files that NAME=VALUE `entries` refer to."""
    files = (_parse_file_and_key(_split_entry(entry, "")[0]) for entry in entries)
    return [file[0] for file in files if file]


def find_direction(model: Model, name: str, any_model: bool = False) -> Direction:
    """Return the model's direction `name`, or load it from FILE or FILE:KEY."""
    if not (file := _parse_file_and_key(name)):
        return model.directions[match_name(name, model.directions, "edit")]
    direction = load_direction(file[0], model.generator, file[1], any_model=any_model)
    if direction.scale.ndim:
        raise InputError(f"{name} contains styles. Use --styles, or select one by index: {name}:0.")
    return direction


def find_styles(model: Model, name: str, any_model: bool = False) -> StyleManifold:
    """Return the model's style manifold `name`, or fit one to the styles in that file."""
    if not _parse_file_and_key(name):
        return model.styles[match_name(name, model.styles, "set of styles")]
    styles = load_direction(name, model.generator, any_model=any_model)
    if styles.scale.ndim != 1:
        raise InputError(f"{name} contains one direction. Use --edit, or learn it with --styles.")
    return fit_style_manifold(styles)


def _split_entry(entry: str, default: str) -> tuple[str, str]:
    """Split NAME=VALUE, or NAME alone. NAME may be a path that contains an equals sign."""
    name, equals, value = entry.rpartition("=")
    return (name, value) if equals and not _parse_file_and_key(value) else (entry, default)


def _parse_count(text: str, entry: str) -> int:
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_RESULTS):
        raise InputError(f"{entry!r} needs a count from 1 to {MAX_RESULTS}, instead of {text!r}.")
    return int(text)


def parse_sweep(entry: str, default: float = 1) -> tuple[str, list[float]]:
    """Parse NAME, NAME=VALUE or NAME=FROM:TO:COUNT into the name and its values."""
    name, text = _split_entry(entry, str(default))
    if text.count(":") != 2:
        return name, [_parse_value(text, entry)]
    first, last, count = text.split(":")
    start, stop = _parse_value(first, entry), _parse_value(last, entry)
    return name, np.linspace(start, stop, _parse_count(count, entry)).tolist()


def _parse_value(text: str, entry: str) -> float:
    if abs(value := parse_float(text, entry)) > _MAX_VALUE:
        raise InputError(
            f"{entry!r} exceeds {_MAX_VALUE:,} in magnitude. Values are usually from -3 to 3."
        )
    return value


def make_plan(
    model: Model,
    edits: Sequence[str],
    styles: Sequence[str] = (),
    hold: Sequence[str] = (),
    between: int = 0,
    seed: int = 0,
    any_model: bool = False,
    references: Sequence[ReferenceImage] = (),
) -> Plan:
    """Plan the edits in order. One sweep or one set of styles is allowed, and is applied last."""
    held = [find_direction(model, name, any_model) for name in hold]
    entries = [
        [EditStep(f"like {x.attribute}", [orthogonalize_edit(x, *held)])] for x in references
    ]
    for name, strengths in map(parse_sweep, edits):
        edit = hold_fixed(find_direction(model, name, any_model), *held)
        entries.append([EditStep(f"{Path(name).name} {s:+.3g}", [s * edit]) for s in strengths])
    for entry in styles:
        name, value = _split_entry(entry, "8")
        manifold = find_styles(model, name, any_model)
        count = _parse_count(value, entry)
        if count == 1:
            reject_options(f"on the single style of {entry!r}", between=between)
        if (count - 1) * (between + 1) >= MAX_RESULTS:
            raise InputError(f"--styles and --between exceed {MAX_RESULTS} images for each input.")
        sampled = sample_styles(jax.random.key(seed), manifold, count)
        positions = np.arange((count - 1) * (between + 1) + 1) / (between + 1)
        endpoints = (
            sampled.take(rounding(positions).astype(int)) for rounding in (np.floor, np.ceil)
        )
        directions = jax.device_get(
            hold_fixed(interpolate_styles(*endpoints, positions % 1), *held)
        )
        entries.append(
            [EditStep(f"style {p + 1:.3g}", [directions.take(n)]) for n, p in enumerate(positions)]
        )
    plan = chain_steps(EditStep("unedited", []), entries)
    for change in plan.changes:
        group_edits(model, change)  # Raises `InputError` if the edits are invalid.
    return plan


def read_references(
    entries: Sequence[str], aligned: bool, parser: Parser
) -> list[tuple[Path, ReferenceImage]]:
    """Return the path and the reference image of each PART=PHOTO entry."""
    references = []
    for entry in entries:
        attribute, _, photo = entry.partition("=")
        if not photo:
            raise InputError(f"--like takes PART=PHOTO, such as hair=anna.jpg, not {entry!r}.")
        references.append((Path(photo), read_example(photo, attribute, aligned, parser=parser)))
    return references
