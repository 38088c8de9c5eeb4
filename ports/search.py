"""Find the networks in a checkpoint by their tensor names, at any nesting depth."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from flamejax.errors import InputError
from ports.tensors import Options, Tensors

_MAX_NAME_CHARACTERS = 50_000_000  # Over all names. A training checkpoint has under a million.
_MAX_DEPTH = 50
_EMA_KEYWORDS = {"ema", "gs", "avg", "average", "averaged", "running", "smooth", "swa"}


class Checkpoint(NamedTuple):
    """A file's contents, or one network's, under dotted names such as "g_ema.style.1.weight"."""

    tensors: Tensors
    options: Options
    """The entries that are not weights: layer attributes and training settings."""

    def select(self, prefix: str) -> "Checkpoint":
        """Return the entries whose names start with `prefix`, with the prefix removed."""
        return Checkpoint(
            _select_entries(self.tensors, prefix), _select_entries(self.options, prefix)
        )

    def find_prefixes(self, suffix: str) -> list[str]:
        """Return the prefix of each tensor whose name ends in `suffix`."""
        return [name.removesuffix(suffix) for name in self.tensors if name.endswith(suffix)]

    def find_nearest(self, entry: str, prefix: str) -> Any:
        """Return `entry` from `prefix` or its nearest enclosing scope, or `None`."""
        names = (prefix[:length] + entry for length in range(len(prefix), -1, -1))
        return next((field[name] for name in names for field in self if name in field), None)


def _select_entries(entries: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): x for name, x in entries.items() if name.startswith(prefix)}


def flatten_checkpoint(contents: Any) -> Checkpoint:
    """Flatten dictionaries, lists and pickled networks to `state_dict`-style dotted names."""
    if isinstance(contents, tuple | list) and len(contents) == 3 and _is_tensorflow(contents[2]):
        contents = dict(zip(("G", "D", "Gs"), contents, strict=True))
    tensors, options, remaining_characters = {}, {}, _MAX_NAME_CHARACTERS
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", contents, ())]
    while pending:
        prefix, node, ancestors = pending.pop()
        for key, value, is_weight in _iterate_children(node):
            name = f"{prefix}{key}"
            if (remaining_characters := remaining_characters - len(name) - 1) < 0:
                raise InputError("has too many entries to be a checkpoint.")
            if is_weight and isinstance(value, np.ndarray):
                tensors[name] = value
            elif not (is_weight and _may_contain_weights(value)):
                options[name] = value
            elif id(value) not in ancestors and len(ancestors) < _MAX_DEPTH:
                pending.append((f"{name}.", value, (*ancestors, id(value))))
    return Checkpoint(tensors, options)


def _iterate_children(node: Any) -> Iterator[tuple[Any, Any, bool]]:
    """Yield each child's key and value, and whether the arrays in it are weights."""
    if isinstance(node, dict) and "_modules" in node:  # A PyTorch module.
        for attribute in ("_parameters", "_buffers", "_modules"):
            yield from ((key, value, True) for key, value in node[attribute].items())
        yield from ((key, x, key == "opts") for key, x in node.items() if key[0] != "_")
    elif _is_tensorflow(node):
        yield from ((key, value, False) for key, value in node["static_kwargs"].items())
        yield from ((key, _as_array(value), True) for key, value in node["variables"])
        yield from ((key, value, True) for key, value in node.get("components", {}).items())
    elif isinstance(node, dict | list | tuple):
        entries = node.items() if isinstance(node, dict) else enumerate(node)
        yield from ((key, value, True) for key, value in entries)


def _as_array(value: Any) -> Any:
    return np.array(value) if isinstance(value, float) else value


def _is_tensorflow(node: Any) -> bool:
    return isinstance(node, dict) and "variables" in node and "static_kwargs" in node


def _may_contain_weights(value: Any) -> bool:
    if isinstance(value, list | tuple):  # Excludes long lists of scalars, such as a loss history.
        return any(isinstance(item, dict | list | tuple | np.ndarray) for item in value[:100])
    return isinstance(value, dict)


def choose_network(
    checkpoint: Checkpoint, prefixes: list[str], kind: str, key: str | None = None
) -> str:
    """Return the prefix that `key` names, or else that of the EMA network or of the only one."""
    names = {prefix: prefix.rstrip("./_") or "." for prefix in sorted(prefixes)}
    available = ", ".join(names.values())
    if key is not None:
        exact = [prefix for prefix in names if names[prefix] == key]
        chosen = exact or [prefix for prefix in names if f".{key}." in f".{names[prefix]}."]
        if not chosen:
            raise InputError(f"has no {kind} under {key!r}. Available: {available}.")
    else:
        ema_prefixes = [
            p for p in names if _EMA_KEYWORDS & set(re.split(r"[\W_]+", _to_snake_case(p)))
        ]
        chosen = ema_prefixes or list(names)
    first_tensors = checkpoint.select(chosen[0]).tensors
    if not all(_are_equal(first_tensors, checkpoint.select(other).tensors) for other in chosen[1:]):
        advice = "Choose one with `key`" if kind == "generator" else "Save only one of them"
        raise InputError(f"contains several {kind}s: {available}. {advice}.")
    return chosen[0]


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=EMA|Ema|ema)", "_", name).lower()


def _are_equal(a: Tensors, b: Tensors) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)
