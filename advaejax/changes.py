"""Apply many lists of changes to a latent code in one compiled call.

Any sequence of changes only clips each dimension of the latent code, so it reduces to a lower and
an upper bound.
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from advaejax.model import VAE, Code, decode, set_attributes
from flamejax import InputError, region_of
from flamejax.attributes import get_attribute

Changes = Sequence[Mapping[str, float] | jax.Array]
"""In order: values by attribute name, or a replacement z_o."""

MAX_VALUE = 100


def compute_bounds(vae: VAE, steps: Sequence[Changes]) -> Code:
    """Compute each step's lower and upper bounds on a latent code: `(2, steps, ...)`."""
    lengths = len(vae.attributes), vae.config.other_dim
    unbounded = Code(*(jnp.asarray(np.tile([[-np.inf], [np.inf]], n)) for n in lengths))

    def apply_changes(changes: Changes) -> Code:
        latent = unbounded
        for change in changes:
            if not isinstance(change, Mapping):
                latent = latent._replace(other=jnp.stack([change, change]))
            elif all(abs(value) <= MAX_VALUE for value in change.values()):
                latent = set_attributes(vae, latent, **change)
            else:
                raise InputError(
                    f"{dict(change)} exceeds {MAX_VALUE} in magnitude. "
                    "-1 is absent, and 1 or 2 is present."
                )
        return latent

    return jax.tree.map(lambda *rows: np.stack(rows, 1), *map(apply_changes, steps))


@jax.jit
def decode_clipped(
    vae: VAE, bounds: Code, latent: Code, drawing: jax.Array | None = None
) -> jax.Array:
    """Decode `latent` clipped to each step's `bounds`."""
    return decode(vae, jax.tree.map(lambda z, b: jnp.clip(z[None], *b), latent, bounds), drawing)


def make_change_region(changes: Changes) -> np.ndarray | None:
    """Return the union of the attributes' regions, or `None` if any is unknown or z_o changes."""
    classes: list[str] = []
    for change in changes:
        for name in change if isinstance(change, Mapping) else [""]:
            if (region := get_attribute(name).region) is None:
                return None
            classes += region
    return region_of(classes)
