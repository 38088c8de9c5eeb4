"""`python -m ports`: install an official model, or convert custom checkpoints."""

from pathlib import Path

from tyro.conf import Positional

from flamejax.cli import command
from flamejax.errors import InputError, match_name
from flamejax.files.atomic import require_empty_directory
from flamejax.files.checkpoints import get_model_directory
from flamejax.files.models import save
from flamejax.model import Domain
from ports.checkpoints import port
from ports.official import MODELS, install
from ports.perceptual import install_lpips


def ports(
    generator: Positional[str],
    encoder: Positional[Path | None] = None,
    domain: Domain | None = None,
    out: Path | None = None,
    key: str | None = None,
    any_model: bool = False,
    check: bool = True,
) -> None:
    """Install an official model, or convert custom checkpoints without executing code in them.

    Args:
        generator: A generator's checkpoint, or a pSp, e4e or ReStyle file. Or a name to download:
            ffhq, ffhq-e4e, car, church, horse, metfaces, or lpips for the perceptual loss.
        encoder: The checkpoint of an encoder for that generator.
        domain: Selects how photos are aligned and cropped. Without it, they must be pre-aligned.
        out: The new model directory. By default, a download goes where `--model NAME` finds it.
        key: Convert the generator that is stored under this key, and no encoder from its file.
        any_model: Accept an encoder that was trained for another generator, such as its parent.
        check: Install a download without validating its synthesis, encoder and directions.
    """
    if Path(generator).is_file():
        if out is None:
            raise InputError(f"Converting {generator} requires --out DIRECTORY.")
        command.reject_options("on a file", no_check=not check)
        require_empty_directory(out)
        save(out, port(generator, encoder, domain, key=key, any_model=any_model))
        print(f"Converted. Use it with --model {out}")
        return
    name = match_name(generator, [*MODELS, "lpips"], "file or official model")
    if encoder or domain or key or any_model or ((out or not check) and name == "lpips"):
        raise InputError(f"{name} is a download, so omit the other arguments.")
    if name == "lpips":
        print(f"lpips is installed in {install_lpips()}. Use it with --lpips")
    else:
        install(name, out, check=check)
        directory = out or get_model_directory() / name
        print(f"{name} is installed in {directory}. Use it with --model {out or name}")


def main(args: list[str] | None = None) -> None:
    command.run_command(ports, "ports", args)


if __name__ == "__main__":
    main()
