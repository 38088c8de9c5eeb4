"""Model directories: `config.json`, the weights in `arrays/`, and `directions/` and `styles/`."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from flamejax.errors import InputError
from flamejax.files.checkpoints import (
    BUNDLED_DIRECTORY,
    cast_weights,
    get_model_directory,
    list_named_directories,
    load_weights,
    read_config,
    resolve_model,
    save_checkpoint,
)
from flamejax.files.gcs import as_path, stage_locally
from flamejax.files.latents import load_direction, save_direction
from flamejax.files.migrations import has_stale_space_hashes, may_have_space
from flamejax.latent.directions import Direction
from flamejax.latent.styles import fit_style_manifold
from flamejax.model import Model, hash_mapping_network
from flamejax.networks.discriminator import DiscriminatorConfig, init_discriminator
from flamejax.networks.encoder import init_encoder
from flamejax.networks.generator import Generator, GeneratorConfig, init_generator
from flamejax.networks.pyramid import PyramidConfig
from flamejax.networks.resnet import ResNetConfig, SpatialResNetConfig
from flamejax.typechecks import check_types

VERSION = 2
DEFAULT_MODEL = "faces-128"
_ENCODERS: dict[str, type] = {
    "resnet": ResNetConfig,
    "spatial_resnet": SpatialResNetConfig,
    "pyramid": PyramidConfig,
}
_log = logging.getLogger(__name__)


@check_types
def load(name: str | Path = DEFAULT_MODEL) -> Model:
    """Load a model. An invalid direction or style file is skipped with a warning.

    Args:
        name: "faces-128", "faces", a model that `python -m ports` installed, or a model directory.

    Returns:
        The model, with float32 weights.

    Raises:
        InputError: If there is no such model, or its directory is corrupt or has a newer format.
    """
    try:
        directory = resolve_model(name, get_model_directory(), BUNDLED_DIRECTORY)
    except InputError as error:
        raise InputError(f"{error} `python -m ports NAME` installs an official model.") from None
    config = read_config(directory, "model", VERSION)

    def init_networks(key: jax.Array) -> dict[str, Any]:
        networks = {"generator": init_generator(key, GeneratorConfig(**config["generator"]))}
        if options := config["encoder"]:
            networks["encoder"] = init_encoder(key, _ENCODERS[options.pop("type")](**options))
        if options := config.get("discriminator"):
            networks["discriminator"] = init_discriminator(key, DiscriminatorConfig(**options))
        return networks

    networks = load_weights(directory, init_networks)
    generator = networks["generator"]
    has_stale_hashes = has_stale_space_hashes(config, generator)
    with (
        stage_locally(directory / "directions") as directions_path,
        stage_locally(directory / "styles") as styles_path,
    ):
        directions = _load_directions(directions_path, generator, 2, has_stale_hashes)
        styles = _load_directions(styles_path, generator, 3, has_stale_hashes)
    return Model(
        **networks,
        directions=directions,
        styles={name: fit_style_manifold(members) for name, members in styles.items()},
        domain=config["domain"],
        unreliable_edits=tuple(config.get("unreliable_edits", ())),
    )


def _load_directions(
    directory: Path, generator: Generator, ndim: int, any_model: bool
) -> dict[str, Direction]:
    """Load every direction file. Skip invalid ones with a warning, so the model still loads."""
    directions = {}
    for path in sorted(directory.glob("[!.]*.npz")):
        try:
            direction = load_direction(path, generator, any_model=any_model)
            if direction.vector.ndim != ndim:
                raise InputError("Single directions belong in directions/, stacks in styles/.")
            directions[path.stem] = direction
        except (InputError, OSError) as error:
            _log.warning("Skipping the model's %s/%s. %s", directory.name, path.name, error)
    return directions


@check_types
def save(folder: str | Path, model: Model, dtype: jax.typing.DTypeLike = "float32") -> None:
    """Write a new model directory atomically.

    Args:
        folder: The output directory, local or gs://. It must be empty or not exist.
        model: The model to save.
        dtype: The storage dtype of the weights. "float16" and "bfloat16" halve the size.

    Raises:
        InputError: If `folder` is not empty, `dtype` is unsupported, an array is not finite in
            `dtype`, or the name of a direction or style is not a valid file name.
    """
    save_model(folder, model, dtype)


def save_model(
    directory: str | Path,
    model: Model,
    dtype: jax.typing.DTypeLike = "float32",
    write_extra_files: Callable[[Path], None] = lambda directory: None,
) -> None:
    """Save as `save` does, calling `write_extra_files` on the temporary directory."""
    encoder = None
    if model.encoder is not None:
        kind = next(k for k, type_ in _ENCODERS.items() if type(model.encoder.config) is type_)
        encoder = {"type": kind, **dataclasses.asdict(model.encoder.config)}
    config = {
        "domain": model.domain,
        "unreliable_edits": model.unreliable_edits,
        "space": hash_mapping_network(model.generator),
        "generator": dataclasses.asdict(model.generator.config),
        "encoder": encoder,
        "discriminator": model.discriminator and dataclasses.asdict(model.discriminator.config),
    }
    styles = {name: manifold.styles for name, manifold in model.styles.items()}

    def write_files(temporary_directory: Path) -> None:
        for kind, directions in (("directions", model.directions), ("styles", styles)):
            for name, direction in directions.items():
                if Path(name).name != name or name.startswith("."):
                    raise InputError(f"The direction name {name!r} is not a valid file name.")
                path = temporary_directory / kind / f"{name}.npz"
                save_direction(path, direction, model.generator)
        write_extra_files(temporary_directory)

    names = ("generator", "encoder", "discriminator")
    networks = cast_weights({name: getattr(model, name) for name in names}, dtype)
    if jnp.dtype(dtype) == jnp.bfloat16:  # The latent-space hash is computed from float16 weights.
        networks["generator"].params["mapping"] = cast_weights(
            model.generator.params["mapping"], "float16"
        )
    save_checkpoint(as_path(directory), "model", VERSION, config, networks, None, write_files)


def find_models_by_space(space_hash: str) -> list[str]:
    """Return the sorted names of the installed and bundled models with this latent-space hash."""
    directories = list_named_directories(get_model_directory(), BUNDLED_DIRECTORY)
    return sorted(name for name, path in directories.items() if _has_space(path, space_hash))


def _has_space(directory: Path, space_hash: str) -> bool:
    try:
        if stored_hash := read_config(directory, "model", VERSION).get("space"):
            return stored_hash == space_hash
        is_candidate = may_have_space(directory, space_hash)
        return is_candidate and hash_mapping_network(load(directory).generator) == space_hash
    except InputError:  # The directory is not a model, or fails to load.
        return False
