"""Map checkpoint tensors to pytree leaves by rules, rejecting missing and unexpected tensors."""

import itertools
import logging
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from flamejax.errors import InputError
from flamejax.files.arrays import flatten_tree

Tensors = Mapping[str, np.ndarray]
Options = Mapping[str, Any]
BLUR_FILTER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64
# A scalar outside every layer, or one named as a counter, is training state and not a weight.
_TRAINING_STATE_PATTERN = (
    r"[^./]+|.*[./_](epoch|step|iter|iteration|update|tick|[kn]img|lod)s?(_\d+)?"
)
_log = logging.getLogger(__name__)


class Rule(NamedTuple):
    """A leaf is `convert(*tensors)` of the tensors in `names`. Export applies `revert(leaf)`."""

    names: tuple[str, ...]
    convert: Callable[..., Any]
    revert: Callable[[np.ndarray], np.ndarray] = np.asarray


RuleTable = dict[str, Rule]


def map_tensor(name: str, convert: Callable = np.asarray, revert: Callable = np.asarray) -> Rule:
    return Rule((name,), convert, revert)


def map_constant(value: Any) -> Rule:
    """Return a rule for a leaf that the checkpoint does not supply."""
    return Rule((), lambda: value)


def to_hwio(weight: np.ndarray) -> np.ndarray:
    """Transpose PyTorch's `(out, in, height, width)` kernel to `(height, width, in, out)`."""
    return weight.transpose(2, 3, 1, 0)


def to_oihw(weight: np.ndarray) -> np.ndarray:
    """Transpose a `(height, width, in, out)` kernel to PyTorch's `(out, in, height, width)`."""
    return weight.transpose(3, 2, 0, 1)


def map_conv_kernel(name: str) -> Rule:
    """Return the rule for a PyTorch convolution's weight."""
    return map_tensor(name, to_hwio, to_oihw)


def map_dense(target: str, source: str, gain: float = 1) -> RuleTable:
    """Return the rules that map the PyTorch linear layer `source` to the dense layer `target`."""
    kernel = map_tensor(f"{source}.weight", lambda x: x.T * gain, lambda x: x.T / gain)
    bias = map_tensor(f"{source}.bias", lambda x: x * gain, lambda x: x / gain)
    return {f"{target}.kernel": kernel, f"{target}.bias": bias}


def collect_tensors(tensors: Tensors, get_name: Callable[[int], str]) -> list[np.ndarray]:
    """Return the tensors `get_name(0)`, `get_name(1)`, ... while they exist. The first must."""
    names = itertools.takewhile(tensors.__contains__, map(get_name, itertools.count(1)))
    return [tensors[get_name(0)], *(tensors[name] for name in names)]


def convert_tensors[Tree](
    tensors: Tensors, table: RuleTable, abstract_tree: Tree, ignore_pattern: str
) -> Tree:
    """Fill `abstract_tree` from `tensors`. An unused weight must match `ignore_pattern`."""
    used = {name for rule in table.values() for name in rule.names}
    unexpected = [x for x in tensors if x not in used and not re.fullmatch(ignore_pattern, x)]
    scalars = (name for name in unexpected if tensors[name].size == 1)
    skipped = sorted(name for name in scalars if re.fullmatch(_TRAINING_STATE_PATTERN, name))
    _reject_tensors(missing=used - tensors.keys(), unexpected=set(unexpected) - set(skipped))
    if skipped:
        _log.warning("Skipping scalars that belong to no layer: %s.", ", ".join(skipped[:20]))
    leaves = []
    misshapen: list[str] = []
    non_finite: list[str] = []
    for name, leaf in flatten_tree(abstract_tree).items():
        rule = table[name]
        leaves.append(np.asarray(rule.convert(*(tensors[n] for n in rule.names)), np.float32))
        misshapen += rule.names if leaves[-1].shape != leaf.shape else ()
        non_finite += () if np.isfinite(leaves[-1]).all() else rule.names
    _reject_tensors(misshapen=misshapen, non_finite=non_finite)
    return jax.tree.unflatten(jax.tree.structure(abstract_tree), leaves)


def export_tensors(tree: Any, table: RuleTable) -> dict[str, np.ndarray]:
    """Invert `convert_tensors`: return the checkpoint tensors for `tree`."""
    leaves = flatten_tree(jax.device_get(tree)).items()
    return {table[name].names[0]: table[name].revert(x.astype(np.float32)) for name, x in leaves}


def get_option_values(options: Options, name: str) -> list[Any]:
    """Return the values of the option `name` in the network and in each of its layers."""
    return [value for key, value in options.items() if key.rpartition(".")[2] == name]


def require_option(option: str, values: Iterable[Any], *supported: Any) -> None:
    for value in values:
        if value not in supported:
            value_repr = reprlib.repr(value)
            raise InputError(f"was trained with {option}={value_repr}, which is not supported.")


def check_blur_filters(tensors: Tensors, suffix: str) -> None:
    """Raise if a tensor whose name ends in `suffix` is not proportional to `BLUR_FILTER`."""
    filters = [x.squeeze().astype(float) for name, x in tensors.items() if name.endswith(suffix)]
    if not all(
        x.shape == BLUR_FILTER.shape and np.allclose(x / x.sum(), BLUR_FILTER) for x in filters
    ):
        raise InputError("resamples with a filter other than [1, 3, 3, 1], which is not supported.")


def _reject_tensors(**names_by_problem: Iterable[str]) -> None:
    problems = [
        f"{problem.replace('_', '-')} tensors: {', '.join(sorted(names))}"
        for problem, names in names_by_problem.items()
        if names
    ]
    if problems:
        raise InputError(f"has {'; '.join(problems)}.")
