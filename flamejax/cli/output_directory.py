"""Assign output paths, so that no input's results overwrite another's."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flamejax.cli import command
from flamejax.cli.inputs import EditInput, get_paths
from flamejax.cli.reservations import lock_directory, publish_reservation, read_reservations
from flamejax.files.atomic import check_outputs, get_file_ids, read_source_hash
from flamejax.files.images import check_grid_path

_RESERVED_PATTERN = re.compile(r"sheet(\.png)?|codes(-\d+)?\.npz")
_SWEEP_FILE_GLOB = "[0-9][0-9][0-9].[pj][np]g"


@dataclasses.dataclass(frozen=True)
class OutputDirectory:
    """An output directory: `STEM.png`, and for a sweep each image in `STEM/`, and `STEM.gif`."""

    path: Path
    image_count: int = 1
    """The number of result images for each input."""
    animate: bool = False
    jpeg: bool = False

    @property
    def grid_path(self) -> Path:
        return self.path / "sheet.png"

    def get_output_paths(self, edit_input: EditInput) -> list[Path]:
        """Return the path of the main image or video, then any sweep images, then any animation."""
        name, suffix = edit_input.name, ".jpg" if self.jpeg else ".png"
        if edit_input.is_video and edit_input.path:
            suffix = edit_input.path.suffix
        names = [name + suffix]
        if self.image_count > 1:
            names += [f"{name}/{index:03d}{suffix}" for index in range(self.image_count)]
            names += [f"{name}.gif"] * self.animate
        return [self.path / name for name in names]

    @contextmanager
    def reserve_names(
        self,
        edit_inputs: Sequence[EditInput],
        protected_paths: Iterable[Path] = (),
        sources: Mapping[str, str] | None = None,
    ) -> Iterator[list[EditInput]]:
        """Yield the inputs with unique names, which no other command uses within the context.

        The output paths are validated first, before any work is done.

        Args:
            edit_inputs: The inputs whose results will be written.
            protected_paths: Files that must not be overwritten or deleted, besides those of
                `edit_inputs`.
            sources: The source hash of each name that is in use.
        """
        protected_paths = [*protected_paths, *get_paths(edit_inputs)]
        with ExitStack() as stack:
            for path in reversed((self.path, *self.path.parents)):
                if not path.exists():
                    stack.callback(_remove_if_empty, path)
            with lock_directory(self.path):
                running_names = read_reservations(self.path)
                existing = self._group_files()
                protected_names = _find_protected_names(existing, protected_paths)
                unavailable = running_names | protected_names
                renamed = self._assign_names(edit_inputs, existing, unavailable, sources or {})
                output_paths = [path for item in renamed for path in self.get_output_paths(item)]
                check_outputs([self.grid_path, *output_paths], protected_paths)
                check_grid_path(self.grid_path)
                names = protected_names | {_normalize_name(item.name) for item in renamed}
                stack.enter_context(publish_reservation(self.path, names))
            yield renamed

    def _group_files(self) -> dict[str, list[Path]]:
        """Return the existing files that may be results, by normalized name."""
        files: dict[str, list[Path]] = {}
        for path in self.path.iterdir():
            name = path.name if path.is_dir() else path.stem
            members = path.glob(_SWEEP_FILE_GLOB) if path.is_dir() else [path]
            files.setdefault(_normalize_name(name), []).extend(members)
        return files

    def _assign_names(
        self,
        edit_inputs: Sequence[EditInput],
        existing: Mapping[str, list[Path]],
        unavailable: set[str],
        sources: Mapping[str, str],
    ) -> list[EditInput]:
        sources = {_normalize_name(name): source for name, source in sources.items()}
        used_names = set(unavailable)
        counters: dict[str, Iterator[int]] = {}

        def is_available(name: str, source: str) -> bool:
            has_other_source = sources.get(name, source) != source
            if name in used_names or _RESERVED_PATTERN.fullmatch(name) or has_other_source:
                return False
            return all(read_source_hash(file) in (None, source) for file in existing.get(name, ()))

        renamed = []
        for edit_input in edit_inputs:
            name = base_name = re.sub(r"[/\\:\0]", "_", edit_input.name).lstrip(".") or "_"
            key = _normalize_name(base_name)
            counter = counters.setdefault(
                key + edit_input.source * (key in existing), itertools.count(2)
            )
            while not is_available(_normalize_name(name), edit_input.source):
                name = f"{base_name}-{next(counter)}"
            used_names.add(_normalize_name(name))
            renamed.append(dataclasses.replace(edit_input, name=name))
            if name != edit_input.name:
                main_path = self.get_output_paths(renamed[-1])[0]
                label = edit_input.path or edit_input.name
                command.print_stderr(f"{label} is written as {main_path}.")
        return renamed

    def remove_stale_files(self, edit_input: EditInput) -> None:
        """Remove the files of an earlier sweep of `edit_input` that this run did not overwrite."""
        sweep_directory, current = self.path / edit_input.name, self.get_output_paths(edit_input)
        existing = [*sweep_directory.glob(_SWEEP_FILE_GLOB), self.path / f"{edit_input.name}.gif"]
        stale = [
            x for x in existing if x not in current and read_source_hash(x) == edit_input.source
        ]
        for path in stale:
            path.unlink()
        if stale:
            _remove_if_empty(sweep_directory)


def _normalize_name(name: str) -> str:
    """Ignore case and Unicode form, so that the directory can be copied to any file system."""
    return unicodedata.normalize("NFC", name).casefold()


def _find_protected_names(
    existing: Mapping[str, list[Path]], protected_paths: Iterable[Path]
) -> set[str]:
    """Return the names that have a result among `protected_paths`."""
    protected_ids = get_file_ids(protected_paths)
    return {
        name
        for name, files in existing.items()
        for file in files
        if get_file_ids([file]) & protected_ids and read_source_hash(file)
    }


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
