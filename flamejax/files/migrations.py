"""Migrations from version 1 of each file format. Later versions need no migration."""

import logging
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from flamejax.errors import InputError
from flamejax.files.arrays import load_arrays, restore_tree
from flamejax.files.checkpoints import read_config
from flamejax.files.npz import read_space_hash
from flamejax.latent.directions import Direction
from flamejax.networks.discriminator import Discriminator, DiscriminatorConfig, init_discriminator
from flamejax.networks.generator import Generator

_NUMBERED_LAYER = re.compile(r"discriminator\.params\.((?:Conv|Dense)_\d+)")
# The scale and the first three values of the vector.
_REVERSED_BALD_FINGERPRINT = (14.29903, 0.00106924, -0.00085251, 0.01678031)
_log = logging.getLogger(__name__)


def migrate_direction(direction: Direction, version: int) -> Direction:
    """Negate the `bald` direction of version 1's official models, whose sign adds hair."""
    if version > 1 or direction.vector.shape != (18, 512):
        return direction
    fingerprint = np.array([direction.scale, *direction.vector[0, :3]])
    is_reversed = np.allclose(fingerprint, _REVERSED_BALD_FINGERPRINT, rtol=1e-4)
    return -direction if is_reversed else direction


def has_stale_space_hashes(config: dict[str, Any], generator: Generator) -> bool:
    """Return whether version 1 cast the mapping network to bfloat16 after it was hashed."""
    if "space" in config:
        return False
    arrays = jax.device_get(jax.tree.leaves(generator.params["mapping"]))
    return all(np.array_equal(x, x.astype(jnp.bfloat16)) for x in arrays)


def may_have_space(model_directory: Path, space_hash: str) -> bool:
    """Compare `space_hash` with the direction files of a version 1 model, which has no hash."""
    paths = model_directory.glob("directions/[!.]*.npz")
    space_hashes = set(map(read_space_hash, paths)) - {None}
    return not space_hashes or space_hash in space_hashes


def migrate_run_settings(config: dict[str, Any], run_directory: Path) -> dict[str, Any]:
    """Return a run's settings. Version 1 stored only some, at the top level of its `config`."""
    if "settings" in config:
        return config["settings"]
    _log.warning(
        "%s is from an earlier release, which recorded neither learning rates nor a dataset hash. "
        "They are assumed to equal the current values.",
        run_directory,
    )
    return {name: value for name, value in config.items() if name != "network"}


def is_v1_checkpoint(checkpoint: Path) -> bool:
    """Return whether a training checkpoint contains only the state's arrays, and no model."""
    return (checkpoint / "_METADATA").exists()


def load_state_arrays(checkpoint: Path) -> dict[str, np.ndarray]:
    """Read a training state by key path, renaming version 1's numbered discriminator layers."""
    if not is_v1_checkpoint(checkpoint):
        return load_arrays(checkpoint / "state")
    arrays = load_arrays(checkpoint)
    layers = {match[1] for name in arrays if (match := _NUMBERED_LAYER.search(name))}
    depth = (len(layers) - 5) // 3  # Each block has three layers, and five are outside blocks.
    convs = [f"block{n}.{conv}" for n in range(depth, 0, -1) for conv in ("conv0", "conv1", "skip")]
    names = {f"Conv_{n}": name for n, name in enumerate([f"rgb{depth}", *convs, "conv"])}
    names |= {"Dense_0": "spread", "Dense_1": "dense", "Dense_2": "out"}
    return {
        _NUMBERED_LAYER.sub(lambda match: f"discriminator.{names[match[1]]}", name): array
        for name, array in arrays.items()
    }


def load_v1_discriminator(checkpoint: Path) -> Discriminator:
    """Extract the discriminator from the training state of a generator's checkpoint."""
    config = read_config(checkpoint.parent, "training", 2)
    if not (widths := config.get("settings", config).get("discriminator_widths")):
        raise InputError(f"{checkpoint} has no discriminator.")
    architecture = DiscriminatorConfig(widths)
    target = jax.eval_shape(lambda: init_discriminator(jax.random.key(0), architecture))
    arrays = {
        name.replace(".discriminator", ""): array
        for name, array in load_state_arrays(checkpoint).items()
        if name.startswith("params.discriminator.")
    }
    return restore_tree(arrays, target, checkpoint)
