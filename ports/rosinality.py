"""Export a model as a rosinality/stylegan2-pytorch checkpoint, and its directions as `.npy`."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.files.atomic import require_empty_directory, write_atomically
from flamejax.model import Model
from flamejax.networks.discriminator import Discriminator
from flamejax.networks.generator import Generator, GeneratorConfig, map_latents, synthesize
from flamejax.typechecks import check_types
from ports import discriminators, generators
from ports.tensors import BLUR_FILTER, export_tensors
from ports.writing import write_torch_checkpoint

_UINT8_STEP = 2 / 255
_log = logging.getLogger(__name__)


@check_types
def export_model(model: Model, path: str | Path) -> None:
    """Write a new `.pt` file in rosinality's layout, which most PyTorch tools read.

    Directions and styles are written to the sibling directory `STEM-directions`, as `.npy` files
    of the W+ offset at strength 1. A feature that the layout cannot represent is skipped with a
    warning, unless that would change the images.

    Args:
        model: The model to export.
        path: The `.pt` file to write.

    Raises:
        InputError: If `path` exists, `STEM-directions` is needed and is not empty, a direction's
            name is not a valid file name, or the generator is conditional, is not RGB, or has a
            clamp that changes its images.
    """
    path = Path(path)
    offsets = {name: direction.offset for name, direction in model.directions.items()}
    offsets |= {f"styles/{name}": manifold.styles.offset for name, manifold in model.styles.items()}
    if path.exists():
        raise InputError(f"{path} already exists. Move it, or choose another name.")
    directory = path.with_name(f"{path.stem}-directions")
    if offsets:
        require_empty_directory(directory)
    contents = _export_generator(model.generator) | _export_discriminator(model.discriminator)
    if model.encoder is not None:
        _log.warning("Skipping the encoder: rosinality's layout has none.")
    with write_atomically(path) as temporary_path:
        write_torch_checkpoint(temporary_path, contents)
        if offsets:
            _write_offsets(directory, offsets)


def _write_offsets(directory: Path, offsets: dict[str, jax.Array]) -> None:
    with write_atomically(directory) as temporary_directory:
        for name, offset in offsets.items():
            file = temporary_directory / f"{name}.npy"
            if ".." in Path(name).parts or not file.is_relative_to(temporary_directory):
                raise InputError(f"The direction name {name!r} is not a valid file name.")
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, offset)
    _log.info("The directions are in %s.", directory)


def _export_generator(generator: Generator) -> dict[str, Any]:
    config = generator.config
    if config.classes:
        raise InputError("rosinality's layout cannot represent a class-conditional generator.")
    if config.channels != 3:
        raise InputError(f"rosinality's layout cannot represent {config.channels}-channel images.")
    if config.clamp is not None:
        _check_clamp(generator)
    _log.info(_format_load_instructions(config))
    tensors = export_tensors(generator, generators.make_rosinality_table(config))
    for level in range(len(config.widths) - 1):
        tensors[f"convs.{2 * level}.conv.blur.kernel"] = 4 * BLUR_FILTER
        tensors[f"to_rgbs.{level}.upsample.kernel"] = 4 * BLUR_FILTER
    return {"latent_avg": tensors.pop("latent_avg"), "g_ema": tensors}


def _check_clamp(generator: Generator) -> None:
    """Raise if removing the clamp changes pixels, which is rare: it prevents float16 overflow."""
    config = generator.config
    w = map_latents(generator, jax.random.normal(jax.random.key(0), (4, config.z_dim)))
    unclamped = generator.replace(config=dataclasses.replace(config, clamp=None))
    differences = np.abs(synthesize(generator, w) - synthesize(unclamped, w))
    max_error = float(differences.max()) / _UINT8_STEP
    cause = f"rosinality's layout cannot represent the activation clamp of {config.clamp:g}"
    if max_error > 1:
        raise InputError(f"{cause}, without which pixels change by up to {max_error:.0f}/255.")
    _log.warning("%s. Without it, four test images change by at most 1/255.", cause)


def _format_load_instructions(config: GeneratorConfig) -> str:
    dim, depth = config.z_dim, len(config.mapping_widths)
    for multiplier in (2, 1):
        widths = (512,) * 4 + tuple(multiplier * 256 >> level for level in range(5))
        if config.widths == widths[: len(config.widths)] and set(config.mapping_widths) == {dim}:
            arguments = f"{config.size}, {dim}, {depth}, channel_multiplier={multiplier}"
            return f'Generator({arguments}) loads its "g_ema".'
    return (
        "rosinality's Generator has fixed widths, so it loads this one only if you change them: "
        f"the channels from 4 px are {config.widths}, and the mapping's {dim} to "
        f"{config.mapping_widths}."
    )


def _export_discriminator(discriminator: Discriminator | None) -> dict[str, Any]:
    if discriminator is None:
        return {}
    config = discriminator.config
    if not config.official:
        _log.warning("Skipping the discriminator: rosinality's has another architecture.")
        return {}
    if config.clamp is not None or config.group != 4:
        _log.warning("rosinality's discriminator has no clamp, and compares groups of 4 images.")
    tensors = export_tensors(discriminator.params, discriminators.make_rosinality_table(config))
    for block in range(1, len(config.widths)):
        tensors[f"convs.{block}.conv2.0.kernel"] = BLUR_FILTER
        tensors[f"convs.{block}.skip.0.kernel"] = BLUR_FILTER
    return {"d": tensors}
