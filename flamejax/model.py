"""A generator with its encoder, discriminator, directions and style manifolds."""

import hashlib
from typing import Literal

import jax
import numpy as np
from flax import struct

from flamejax.latent.directions import Direction
from flamejax.latent.styles import StyleManifold
from flamejax.networks.discriminator import Discriminator
from flamejax.networks.encoder import Encoder
from flamejax.networks.generator import Generator

Domain = Literal["faces", "cars", "other"]


class Model(struct.PyTreeNode):
    """A generator and its associated networks and edits: the frozen pytree from `flamejax.load`."""

    generator: Generator
    encoder: Encoder | None = None
    directions: dict[str, Direction] = struct.field(default_factory=dict)
    styles: dict[str, StyleManifold] = struct.field(default_factory=dict)
    domain: Domain | None = struct.field(pytree_node=False, default=None)
    """Selects how a photo is aligned for this model. If `None`, photos must be aligned already."""
    discriminator: Discriminator | None = None
    """Used to resume fine-tuning. flamejax's trainer stores its EMA, as for the generator."""
    unreliable_edits: tuple[str, ...] = struct.field(pytree_node=False, default=())
    """The directions and styles that look wrong on most photos. Using one logs a warning."""

    def __repr__(self) -> str:
        fields = vars(self) | {"directions": list(self.directions), "styles": list(self.styles)}
        return "Model(\n" + "".join(f"    {name}={x!r},\n" for name, x in fields.items()) + ")"


def hash_mapping_network(generator: Generator) -> str:
    """Hash the mapping network's weights, which identifies the generator's latent space.

    The hash is independent of the source file format, and is unchanged by tuning the synthesis
    network or storing the weights as float16.
    """
    digest = hashlib.sha256()
    for array in jax.tree.leaves(generator.params["mapping"]):
        digest.update(np.asarray(array).astype("<f2").tobytes())
    return digest.hexdigest()[:16]
