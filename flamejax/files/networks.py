"""Directories that contain a single network: the classifier, the face parser, VGG16, or a VAE."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from flamejax.errors import InputError
from flamejax.files.checkpoints import (
    BUNDLED_DIRECTORY,
    get_model_directory,
    load_weights,
    read_config,
    save_checkpoint,
)
from flamejax.networks.classifier import AttributeClassifier
from flamejax.networks.encoder import init_encoder
from flamejax.networks.parser import Parser, ParserConfig, init_parser
from flamejax.networks.resnet import ResNetConfig
from flamejax.networks.vgg import VGG, make_vgg_shapes
from flamejax.typechecks import check_types


@dataclasses.dataclass(frozen=True)
class NetworkFormat[Network]:
    """How one kind of network is saved to and loaded from a directory."""

    kind: str
    """Identifies the format in `config.json`."""
    get_config: Callable[[Network], dict[str, Any]]
    """Returns a network's architecture as JSON values."""
    init: Callable[[jax.Array, dict[str, Any]], Network]
    """Initializes a network from a random key and that architecture. It is only traced."""
    version: int = 1

    def save(self, directory: str | Path, network: Network, dtype: DTypeLike = "float32") -> None:
        """Write a new directory atomically, or raise `InputError` if it is not empty."""
        config = self.get_config(network)
        save_checkpoint(Path(directory), self.kind, self.version, config, network, dtype)

    def load(self, directory: str | Path) -> Network:
        """Read a saved network, or raise `InputError` if it is of another kind or corrupt."""
        config = read_config(Path(directory), self.kind, self.version)
        return load_weights(Path(directory), lambda key: self.init(key, config))


CLASSIFIER_FORMAT = NetworkFormat[AttributeClassifier](
    "judge",
    lambda x: {"attributes": x.attributes, "network": dataclasses.asdict(x.network.config)},
    lambda key, config: AttributeClassifier(
        config["attributes"], init_encoder(key, ResNetConfig(**config["network"]))
    ),
)
PARSER_FORMAT = NetworkFormat[Parser](
    "parser",
    lambda parser: dataclasses.asdict(parser.config),
    lambda key, config: init_parser(key, ParserConfig(**config)),
)
VGG_FORMAT = NetworkFormat[VGG](
    "vgg",
    lambda vgg: {"widths": [len(head) for head in vgg.heads]},
    lambda _, config: jax.tree.map(jnp.zeros_like, make_vgg_shapes(config["widths"])),
)


@check_types
def load_judge(folder: str | Path | None = None) -> AttributeClassifier:
    """Load an attribute classifier.

    Args:
        folder: The `model` directory of a run of `train_judge`. By default, the bundled one.

    Returns:
        The classifier.

    Raises:
        InputError: If the directory contains another kind of checkpoint, or is corrupt.
        OSError: If it has no `config.json`.
    """
    return CLASSIFIER_FORMAT.load(folder or BUNDLED_DIRECTORY / "judges" / "faces")


@check_types
def load_parser(folder: str | Path | None = None) -> Parser:
    """Load a face parser.

    Args:
        folder: The `model` directory of a run of `train_parser`. By default, the bundled one.

    Returns:
        The parser.

    Raises:
        InputError: If the directory contains another kind of checkpoint, or is corrupt.
        OSError: If it has no `config.json`.
    """
    return _load_bundled_parser() if folder is None else PARSER_FORMAT.load(folder)


@functools.cache
def _load_bundled_parser() -> Parser:
    return PARSER_FORMAT.load(BUNDLED_DIRECTORY / "parsers" / "faces")


def get_vgg_directory() -> Path:
    return get_model_directory() / "metrics" / "lpips"


def load_vgg() -> VGG:
    """Load the VGG16 and LPIPS weights that `python -m ports lpips` installs.

    Returns:
        The weights, for `lpips` and `extract_vgg_features`.

    Raises:
        InputError: If they are not installed.
    """
    if not get_vgg_directory().exists():
        raise InputError("VGG16 is not installed. Run `python -m ports lpips`, a 553 MB download.")
    return VGG_FORMAT.load(get_vgg_directory())
