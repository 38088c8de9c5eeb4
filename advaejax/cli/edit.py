"""`python -m advaejax.edit`: set or sweep the attributes of photos."""

from pathlib import Path

from tyro.conf import Positional

from advaejax.cli.plans import make_plan
from advaejax.editing import edit_photos
from advaejax.files import load
from flamejax import InputError
from flamejax.alignment import AlignmentOptions
from flamejax.cli import command
from flamejax.cli.inputs import collect_photos, get_paths, skip_failed_inputs, split_photos
from flamejax.cli.results import ResultWriter, make_output_directory

_DEFAULT_ALIGNMENT = AlignmentOptions()


def run_edit(
    photos: Positional[tuple[Path, ...]] = (),
    set: command.RepeatedValues = (),
    out: Path = Path("edited"),
    model: str = "faces",
    animate: bool = False,
    crop: bool = False,
    jpeg: bool = False,
    framing: AlignmentOptions = _DEFAULT_ALIGNMENT,
) -> None:
    """Set the attributes of faces. Writes STEM.png for each photo, and sheet.png with the steps.

    Args:
        photos: Photos, and directories of photos.
        set: NAME=VALUE, applied in order: -1 is absent, 1 is present, and a name alone is 2. VALUE
            may be a sweep FROM:TO:COUNT, such as smiling=-1:2:7.
        out: The output directory.
        model: A name or a directory.
        animate: Also save a sweep as STEM.gif.
        crop: Write the decoder's aligned image, without compositing it into the photo.
        jpeg: Write STEM.jpg, which is smaller than a PNG but lossy in every pixel.
    """
    vae = load(model)
    if vae.config.variant == "drawing":
        raise InputError(f"{model} is a drawing model. Use it with `python -m advaejax.sketch`.")
    entries, trailing_paths = split_photos("--set", set, vae.attributes)
    plan = make_plan(vae, entries)
    directory = make_output_directory(out, plan, animate, jpeg)
    writer = ResultWriter(plan, directory, crop)
    with directory.reserve_names(collect_photos([*photos, *trailing_paths])) as inputs:
        results = edit_photos(vae, get_paths(inputs), plan.changes, framing)
        writer.write_results(skip_failed_inputs(inputs, results), len(inputs))


def main(args: list[str] | None = None) -> None:
    command.run_command(run_edit, "advaejax.edit", args)
