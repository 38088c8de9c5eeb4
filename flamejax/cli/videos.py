"""Edit the videos among a command's inputs."""

import dataclasses

from tqdm import tqdm

from flamejax.cli.inputs import EditInput
from flamejax.cli.output_directory import OutputDirectory
from flamejax.cli.plans import Plan
from flamejax.editing import FitOptions
from flamejax.editing.video import edit_clip
from flamejax.errors import InputError
from flamejax.model import Model
from flamejax.networks.parser import Parser


def write_video(
    model: Model,
    edit_input: EditInput,
    plan: Plan,
    directory: OutputDirectory,
    fit_options: FitOptions,
    crop: bool,
    parser: Parser,
) -> InputError | None:
    """Write one video with a progress bar. Return an `InputError` instead of raising it."""
    assert edit_input.path is not None
    if crop or plan.result_count > 1:
        return InputError(f"{edit_input.path} is a video, which takes no sweep, styles or --crop.")
    (output_path,) = directory.get_output_paths(edit_input)
    options = dataclasses.asdict(fit_options)
    with tqdm(desc=edit_input.path.name, unit=" frames", disable=None, delay=1) as bar:

        def update_progress(_: int, total: int | None) -> None:
            bar.total = total
            bar.update()

        try:
            edit_clip(
                model,
                edit_input.path,
                output_path,
                plan.changes[-1],
                parser=parser,
                progress=update_progress,
                **options,
            )
        except InputError as error:
            return error
    print(f"Wrote {output_path}.")
    return None
