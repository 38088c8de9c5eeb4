"""`python -m advaejax.sketch`: convert drawings to photos."""

from pathlib import Path

from tyro.conf import Positional

from advaejax.cli.plans import make_plan
from advaejax.files import load
from advaejax.sketching import read_style, sketch_photos
from flamejax import InputError
from flamejax.alignment import AlignmentOptions
from flamejax.cli import command
from flamejax.cli.inputs import collect_photos, get_paths, skip_failed_inputs, split_photos
from flamejax.cli.plans import MAX_RESULTS, EditStep, Plan
from flamejax.cli.results import ResultWriter, make_output_directory
from flamejax.errors import require_between

_DEFAULT_ALIGNMENT = AlignmentOptions()


def run_sketch(
    drawings: Positional[tuple[Path, ...]] = (),
    set: command.RepeatedValues = (),
    style: tuple[Path, ...] = (),
    aligned_style: bool = False,
    out: Path = Path("sketched"),
    model: str = "faces-drawing",
    animate: bool = False,
    framing: AlignmentOptions = _DEFAULT_ALIGNMENT,
) -> None:
    """Convert drawings of faces to photos. Writes STEM.png for each, and sheet.png with the steps.

    Args:
        drawings: Scans, pencil sketches or lines on a transparent background, or directories of
            them.
        set: Attributes that a drawing does not determine, as NAME=VALUE or one sweep
            NAME=FROM:TO:COUNT. -1 is absent, and 1 or a name alone is present.
        style: A portrait that sets the background and the lighting. Several give an image each.
        aligned_style: The style portraits are already aligned for the model.
        out: The output directory.
        model: A name or a directory.
        animate: Also save a sweep or the styles as STEM.gif.
    """
    if not style:
        command.reject_options("without --style", aligned_style=aligned_style)
    vae, portraits = load(model), get_paths(collect_photos(style)) if style else []
    require_between(0, MAX_RESULTS, style=len(portraits))
    try:
        styles = [EditStep(path.stem, [read_style(vae, path, aligned_style)]) for path in portraits]
    except InputError as error:
        raise InputError(str(error).replace("`aligned", "`aligned_style")) from None
    entries, trailing_paths = split_photos("--set", set, vae.attributes)
    plan = make_plan(vae, entries, styles)
    directory = make_output_directory(out, plan, animate)
    grid_plan = Plan([EditStep("lines", None), *plan.steps], plan.result_count)
    writer = ResultWriter(grid_plan, directory)
    with directory.reserve_names(collect_photos([*drawings, *trailing_paths]), portraits) as inputs:
        results = sketch_photos(vae, get_paths(inputs), plan.changes, framing)
        writer.write_results(skip_failed_inputs(inputs, results), len(inputs))


def main(args: list[str] | None = None) -> None:
    command.run_command(run_sketch, "advaejax.sketch", args)
