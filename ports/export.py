"""`python -m ports.export`: export a model for PyTorch tools."""

from pathlib import Path

from tyro.conf import Positional

from flamejax.cli import command
from flamejax.errors import InputError
from flamejax.files.latents import load_direction
from flamejax.files.models import load
from ports.rosinality import export_model


def export(
    model: Positional[str], out: Path, directions: tuple[Path, ...] = (), any_model: bool = False
) -> None:
    """Write a model in the layout of rosinality/stylegan2-pytorch. It needs no PyTorch.

    Args:
        model: A model's name or directory.
        out: The new .pt file. Directions are written as .npy files in the sibling STEM-directions.
        directions: Direction files to export in addition to the model's directions. Each is
            named by its stem, which must be unique.
        any_model: Accept direction files of another generator, such as this model's parent.
    """
    if not directions:
        command.reject_options("without --directions", any_model=any_model)
    if out.resolve().is_dir():
        raise InputError(f"--out {out} is a directory. Give a file path, such as {out / 'x.pt'}.")
    loaded_model = load(model)
    exported = dict(loaded_model.directions)
    for path in directions:
        if path.stem.casefold() in map(str.casefold, exported):
            raise InputError(
                f"{path} would overwrite another direction named {path.stem!r}. Rename the file."
            )
        exported[path.stem] = load_direction(path, loaded_model.generator, any_model=any_model)
    export_model(loaded_model.replace(directions=exported), out)
    print(f"Wrote {out}")


def main(args: list[str] | None = None) -> None:
    command.run_command(export, "ports.export", args)


if __name__ == "__main__":
    main()
