"""Select the model for a command."""

from collections.abc import Iterable
from pathlib import Path

from flamejax.cli import command
from flamejax.files.models import find_models_by_space, load
from flamejax.files.npz import read_space_hash
from flamejax.model import Model


def choose_model(name: str | None, files: Iterable[Path]) -> Model:
    """Load the model `name`, or else the one with the latent space of `files`, or the default."""
    if name is not None:
        return load(name)
    for path in files:
        if (space := read_space_hash(path)) and (names := find_models_by_space(space)):
            if len(names) > 1:
                command.print_stderr(
                    f"{path} matches {' and '.join(names)}. Using --model {names[0]}."
                )
            return load(names[0])
    return load()
