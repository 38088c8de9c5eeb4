"""Reject an argument of a related type, such as a model for its generator, with advice."""

import dataclasses
import functools
import inspect
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any

import jax
import numpy as np
from PIL import Image

from flamejax.errors import InputError

__all__ = ["check_types"]

_SINGLE_INPUT = str | bytes | os.PathLike | Image.Image
_ADVICE = {  # By the name of the expected type.
    "Array": "Convert a PIL image with flamejax.to_array, and pass a fit's .codes.",
    "AttributeClassifier": "Load one with flamejax.metrics.load_judge.",
    "Dataset": "Open one with flamejax.data.open_dataset.",
    "Direction": "Look one up in model.directions, or pass flamejax.Direction.from_offset(array).",
    "Fit": "Make one with flamejax.fit_photo.",
    "Image": "Open one with PIL.Image.open.",
    "Iterable": "Pass a list. For a video file, call flamejax.edit_clip.",
    "Model": "Load one with flamejax.load, or pass flamejax.Model(generator).",
    "Parser": "Load one with flamejax.load_parser.",
    "Segmented": "Pass flamejax.data.Segmented(path).",
    "Sequence": "Pass a list.",
    "StyleManifold": "Look one up in model.styles, or call flamejax.fit_style_manifold.",
    "VAE": "Load one with advaejax.load.",
}


def check_types[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make `function` raise `InputError` for an argument that its annotation clearly excludes.

    Only this project's classes, arrays and collections are checked, so duck typing still works for
    numbers, nested lists and callables. The check runs in Python, and so adds nothing under `jit`.
    """
    parameters = inspect.signature(function).parameters
    expected_types = {name: tuple(_list_types(x.annotation)) for name, x in parameters.items()}

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        names: Iterator[str] = iter(parameters)
        name = ""
        for value in args:
            is_variadic = name and parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            name = name if is_variadic else next(names, "")
            _check_argument(name, value, expected_types.get(name, ()))
        for name, value in kwargs.items():
            _check_argument(name, value, expected_types.get(name, ()))
        return function(*args, **kwargs)

    return checked


def _list_types(annotation: Any) -> Iterator[type]:
    """Yield the members of a union, without their type arguments. `object` accepts anything."""
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.Union, UnionType):
        for member in typing.get_args(annotation):
            yield from _list_types(member)
    elif origin is typing.Literal:
        yield from map(type, typing.get_args(annotation))
    else:
        yield origin if isinstance(origin, type) and origin is not Any else object


def _check_argument(name: str, value: object, types: tuple[type, ...]) -> None:
    if name in ("key", "keys") and jax.Array in types and isinstance(value, int):
        raise InputError(f"`{name}` must be a random key, not int. Pass jax.random.key({value}).")
    expected = next((x for x in types if x is not NoneType), object)
    if expected in (Iterable, Sequence) and str not in types:
        is_valid = not isinstance(value, _SINGLE_INPUT) and (
            isinstance(value, types) or hasattr(value, "__getitem__")
        )
    elif isinstance(value, types) or not types:
        return
    elif all(x is NoneType or _is_project_class(x) for x in types):
        is_valid = False
    elif expected in (jax.Array, np.ndarray, Image.Image):
        is_valid = not (isinstance(value, _SINGLE_INPUT) or _is_project_class(type(value)))
    else:
        is_valid = expected is not Mapping and not _is_project_class(type(value))
    if not is_valid:
        message = f"`{name}` must be {_describe_type(expected)}, not {type(value).__name__}."
        raise InputError(f"{message} {_make_advice(value, expected)}".strip())


def _is_project_class(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("flamejax", "advaejax")


def _describe_type(cls: type) -> str:
    if cls in (jax.Array, np.ndarray):
        return "an array"
    return "a path" if cls is str else f"a{'n' * (cls.__name__[0] in 'AEIOU')} {cls.__name__}"


def _make_advice(value: Any, expected: type) -> str:
    """Name the field of `value` that has the `expected` type, or say how to get that type."""
    if dataclasses.is_dataclass(value) and _is_project_class(expected):
        for field in dataclasses.fields(value):
            if isinstance(getattr(value, field.name), expected):
                return f"Pass its .{field.name}."
    if value is None:
        return "The model may not have one."
    return _ADVICE.get("Array" if expected is np.ndarray else expected.__name__, "")
