"""Directions and latent codes on disk: flamejax's `.npz` files, and third-party files."""

from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from flamejax.errors import InputError
from flamejax.files.checkpoints import BUNDLED_DIRECTORY
from flamejax.files.external.containers import read_contents
from flamejax.files.external.latents import (
    parse_external_latents,
    parse_external_offset,
    parse_index,
    to_latents,
)
from flamejax.files.migrations import migrate_direction
from flamejax.files.npz import load_npz, read_space_hash, save_npz
from flamejax.latent.directions import Direction
from flamejax.model import hash_mapping_network
from flamejax.networks.generator import Generator
from flamejax.typechecks import check_types

_DIRECTION_FIELDS = ("vector", "scale", "region")


@check_types
def save_direction(path: str | Path, direction: Direction, generator: Generator) -> None:
    """Write a direction as a `.npz` file, with the hash of its latent space.

    Args:
        path: The file to write.
        direction: One direction `(layers, dim)`, or stacked styles `(count, layers, dim)`.
        generator: The generator that `direction` was computed for.

    Raises:
        InputError: If `direction` is not finite, or `path` exists and flamejax did not write it.
    """
    arrays = {"vector": direction.vector, "scale": direction.scale, "layers": direction.layers}
    if direction.region is not None:
        arrays["region"] = direction.region
    save_npz(Path(path), "direction", generator, arrays)


@check_types
def load_direction(
    path: str | Path, generator: Generator, key: str | None = None, *, any_model: bool = False
) -> Direction:
    """Read a direction for `generator`.

    A third-party direction is validated only by its shape. Strength 1 adds the stored offset, or
    one standard deviation of a GANSpace component.

    Args:
        path: A file from `save_direction`, or a third-party array, pickle or JSON file.
        generator: The generator that the direction will be used with.
        key: The name or zero-based index of one direction in a file that contains several.
        any_model: Accept a flamejax file that was written for another generator, or a third-party
            file when `generator` is a bundled one.

    Returns:
        A direction `(layers, dim)`, or `(count, layers, dim)` for stacked styles without `key`.

    Raises:
        InputError: If the file is corrupt, contains no direction for `generator`, or has no entry
            `key`, or if a third-party file contains several directions and `key` is `None`.
        OSError: If `path` cannot be opened.
    """
    path, shape = Path(path), generator.config.code_shape
    if contents := load_npz(path, "direction", generator, any_model):
        to_latents(contents["vector"], shape, path)
        fields = {
            name: jnp.asarray(contents[name]) for name in _DIRECTION_FIELDS if name in contents
        }
        direction = migrate_direction(Direction(**fields), int(contents["version"]))
        if key is None:
            return direction
        return direction.take(parse_index(key, direction.scale.size, path))
    external_contents = _read_external_file(path, generator, any_model)
    return Direction.from_offset(parse_external_offset(external_contents, path, generator, key))


@check_types
def load_codes(
    path: str | Path, generator: Generator, *, any_model: bool = False
) -> tuple[list[str], np.ndarray]:
    """Read latent codes for `generator`. Z and W codes are converted to W+.

    Args:
        path: A `codes.npz` that flamejax wrote, or a third-party array, pickle or JSON file.
        generator: The generator that the latent codes will be used with.
        any_model: Accept a flamejax file that was written for another generator, or a third-party
            file when `generator` is a bundled one.

    Returns:
        A name for each latent code, and the latent codes `(count, layers, dim)`.

    Raises:
        InputError: If the file is corrupt or contains no latent codes for `generator`.
        OSError: If `path` cannot be opened.
    """
    path, shape = Path(path), generator.config.code_shape
    if contents := load_npz(path, "codes", generator, any_model):
        return contents["names"].tolist(), to_latents(contents["codes"], shape, path)
    return parse_external_latents(_read_external_file(path, generator, any_model), path, generator)


def _read_external_file(path: Path, generator: Generator, any_model: bool) -> Any:
    """Read a third-party file. Reject it for a bundled generator, which no other project uses."""
    contents = read_contents(path)
    bundled_paths = (min(x.glob("[!.]*.npz")) for x in BUNDLED_DIRECTORY.glob("*/directions"))
    if not any_model and hash_mapping_network(generator) in map(read_space_hash, bundled_paths):
        raise InputError(
            f"{path} has no latent-space hash, so it cannot be checked against the bundled "
            "generator. Load the model that it was computed for, or pass `any_model=True` to skip "
            "the check."
        )
    return contents
