"""Short representations of pytrees that hold weights."""

import dataclasses
import math
from typing import Any

import jax


def summarize_network(network: Any) -> str:
    """Format a network on one line, for use as `__repr__`.

    Args:
        network: A dataclass pytree of weights.

    Returns:
        Its class name, the main fields of its `config` if any, and its number of parameters.
    """
    count = sum(math.prod(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(network))
    config = getattr(network, "config", None)
    fields = ("size", "code_shape", "variant") if dataclasses.is_dataclass(config) else ()
    entries = [f"{name}={getattr(config, name)!r}" for name in fields if hasattr(config, name)]
    return f"{type(network).__name__}({', '.join([*entries, f'{count:,} parameters'])})"
