"""AD-VAE model directories."""

import dataclasses
from pathlib import Path

import jax

from advaejax.model import VAE, VAEConfig, init_vae
from flamejax.files import NetworkFormat, resolve_model
from flamejax.typechecks import check_types

_BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"
_FORMAT = NetworkFormat[VAE](
    "vae",
    lambda vae: dataclasses.asdict(vae.config),
    lambda key, config: init_vae(key, VAEConfig(**config)),
)


@check_types
def load(name: str | Path = "faces") -> VAE:
    """Load a model.

    Args:
        name: A bundled model, "faces" or "faces-drawing", or a directory.

    Returns:
        The model.

    Raises:
        InputError: If no model matches `name`, or it is corrupt or not an AD-VAE.
    """
    return _FORMAT.load(resolve_model(name, _BUNDLED_DIRECTORY))


@check_types
def save(folder: str | Path, vae: VAE, dtype: jax.typing.DTypeLike = "float32") -> None:
    """Write a new model directory atomically.

    Args:
        folder: The directory to write.
        vae: The model.
        dtype: The storage dtype. "float16" halves the size.

    Raises:
        InputError: If `folder` is not empty, or `dtype` is not supported.
    """
    _FORMAT.save(folder, vae, dtype)
