"""Write each input's results, and an image grid of the first `MAX_GRID_ROWS` inputs."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from flamejax.batching import prefetch_map
from flamejax.cli import command
from flamejax.cli.inputs import EditInput
from flamejax.cli.output_directory import OutputDirectory
from flamejax.cli.plans import Plan
from flamejax.compositing.renderings import Renderings
from flamejax.errors import InputError
from flamejax.files.images import write_animation, write_image
from flamejax.imaging.grid import concatenate_images, make_image_grid, resize_to_cell

MAX_GRID_ROWS = 12
_CROP_RESOLUTION = 256  # The resolution of the aligned crops in grids and animations.

ImageRow = list[Image.Image]


def make_output_directory(
    out: Path, plan: Plan, animate: bool = False, jpeg: bool = False
) -> OutputDirectory:
    if animate and plan.result_count == 1:
        raise InputError("--animate needs a sweep, such as NAME=0:1:12, or styles.")
    return OutputDirectory(out, plan.result_count, animate, jpeg)


@dataclasses.dataclass(frozen=True)
class ResultWriter:
    plan: Plan
    directory: OutputDirectory
    crop: bool = False
    """Write the network's aligned images, without compositing them into the photos."""

    def write_results(
        self,
        rendered: Iterable[tuple[EditInput, Renderings]],
        total_count: int,
        initial_count: int = 0,
    ) -> None:
        """Write results while more are rendered, and then the grid.

        Args:
            rendered: The first `MAX_GRID_ROWS` need every step of the plan, and the others only its
                result steps.
            total_count: The number of inputs. If fewer are written, `InputError` is raised.
            initial_count: The number of those inputs that are already written.
        """
        written = prefetch_map(
            lambda item: self._write_result(item[0], *item[1]), enumerate(rendered), depth=2
        )
        progress = tqdm(
            written, total=total_count, initial=initial_count, unit=" inputs", disable=None, delay=1
        )
        grid_rows = list(progress)
        if grid_rows:
            self._write_grid([row for rows in grid_rows for row in rows])
            print(
                f"Wrote {len(grid_rows)} to {self.directory.path}. Its sheet.png shows the steps."
            )
        if skipped_count := total_count - initial_count - len(grid_rows):
            raise InputError(f"{skipped_count} of {total_count} inputs were skipped.")

    def _write_result(
        self, index: int, edit_input: EditInput, renderings: Renderings
    ) -> list[ImageRow]:
        """Write one input's files, and return its grid rows, one for each face."""
        directory, photo = self.directory, renderings.photo
        if directory.jpeg and photo and photo.pixels.mode == "RGBA" and not self.crop:
            command.print_stderr(
                f"{photo.name} is written as PNG, because JPEG has no transparency."
            )
            directory = dataclasses.replace(directory, jpeg=False)
        main_path, *sweep_paths = directory.get_output_paths(edit_input)
        get_image = Renderings.crop if self.crop else Renderings.image
        result_steps = range(-self.plan.result_count, 0)
        for step, path in zip(result_steps, sweep_paths or [main_path], strict=False):
            write_image(path, get_image(renderings, step), edit_input.source)

        is_in_grid = index < MAX_GRID_ROWS
        steps = range(len(self.plan.steps)) if is_in_grid else result_steps
        crops = renderings.crop_faces(_CROP_RESOLUTION) if is_in_grid or sweep_paths else []
        rows = [[resize_to_cell(get_image(face, step)) for step in steps] for face in crops]
        if sweep_paths:
            sweep_rows = [row[result_steps.start :] for row in rows]
            grid = make_image_grid(sweep_rows, self.plan.captions[result_steps.start :])
            write_image(main_path, grid, edit_input.source)
            if directory.animate:
                frames = [concatenate_images(faces) for faces in zip(*sweep_rows, strict=True)]
                write_animation(sweep_paths[-1], frames + frames[-2:0:-1], edit_input.source)
        directory.remove_stale_files(edit_input)
        for row, face in zip(rows, crops, strict=True):
            if self.crop and face.photo:
                row.insert(0, face.photo.pixels)
        return rows if is_in_grid else []

    def _write_grid(self, rows: Sequence[ImageRow]) -> None:
        """Write the grid. With `crop`, the first column shows the inputs."""
        captions = self.plan.captions
        if any(len(row) > len(captions) for row in rows):
            captions = ["input", *captions]
            rows = [row if len(row) == len(captions) else [row[0], *row] for row in rows]
        write_image(self.directory.grid_path, make_image_grid(rows, captions))
