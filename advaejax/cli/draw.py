"""`python -m advaejax.draw`: make line drawings of faces, as training does."""

from pathlib import Path

from tyro.conf import Positional

from advaejax.lines import STROKES, THRESHOLD
from advaejax.sketching import draw_photos
from flamejax.alignment import AlignmentOptions
from flamejax.cli import command
from flamejax.cli.inputs import collect_photos, get_paths, skip_failed_inputs
from flamejax.cli.plans import EditStep, Plan
from flamejax.cli.results import ResultWriter, make_output_directory

_DEFAULT_ALIGNMENT = AlignmentOptions()


def run_draw(
    photos: Positional[tuple[Path, ...]],
    out: Path = Path("drawn"),
    stroke: float = STROKES[0],
    threshold: float = THRESHOLD,
    size: int = 64,
    framing: AlignmentOptions = _DEFAULT_ALIGNMENT,
) -> None:
    """Write a line drawing of each photo's aligned face as STEM.png, for advaejax.sketch.

    Args:
        photos: Photos, and directories of photos.
        out: The output directory.
        stroke: The line width, in pixels. Models are trained on 0.5 and 0.9.
        threshold: The minimum edge response of a line. Models are trained on 0.003 to 0.015.
        size: The drawings' resolution.
    """
    plan = Plan([EditStep("lines", None)], 1)
    directory = make_output_directory(out, plan)
    writer = ResultWriter(plan, directory, crop=True)
    with directory.reserve_names(collect_photos(photos)) as inputs:
        paths = get_paths(inputs)
        results = draw_photos(paths, framing, size=size, stroke=stroke, threshold=threshold)
        writer.write_results(skip_failed_inputs(inputs, results), len(inputs))


def main(args: list[str] | None = None) -> None:
    command.run_command(run_draw, "advaejax.draw", args)
