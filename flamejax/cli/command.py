"""Code shared by all commands: argument parsing, the compilation cache, logging and errors."""

import dataclasses
import functools
import gc
import inspect
import io
import logging
import math
import os
import re
import sys
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import jax
import platformdirs
import tyro
from PIL import Image
from tqdm import tqdm

from flamejax.batching import is_out_of_memory
from flamejax.errors import InputError

_MAX_CACHE_BYTES = 1 << 30
_GC_GENERATION2_THRESHOLD = 1000  # At the default of 10, GC takes 10% of a short command.
_OUT_OF_MEMORY_MESSAGE = (
    "error: Out of memory. Stop other programs that use it, increase --accumulate in training, "
    "or run on the CPU with JAX_PLATFORMS=cpu."
)
_TYRO_CONFIG = (tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes)
_PACKAGES = ("flamejax", "advaejax", "ports")

RepeatedValues = tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]]
"""The type of a list option that is parsed into one tuple of values for each occurrence."""


def run_command(
    main: Callable | Mapping[str, Callable], prog: str, args: Sequence[str] | None = None
) -> None:
    """Call `main`, or the selected subcommand, with the command-line arguments."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(get_cache_directory("compiled")))
        jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    gc.set_threshold(*gc.get_threshold()[:2], _GC_GENERATION2_THRESHOLD)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs the errors that it raises.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # By default it logs every retry.
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # flamejax has its own limit.
    functions = main.values() if isinstance(main, Mapping) else [main]
    list_flags = {flag for function in functions for flag in _find_list_flags(function)}
    args = _merge_repeated_flags(sys.argv[1:] if args is None else args, list_flags)
    try:
        with _log_to_stderr():
            _parse_arguments(main, f"python -m {prog}", args)()
    except (InputError, OSError) as error:
        sys.exit(format_error(error))
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(_OUT_OF_MEMORY_MESSAGE)
    except KeyboardInterrupt:
        sys.exit(130)


def _parse_arguments(
    main: Callable | Mapping[str, Callable], prog: str, args: list[str]
) -> Callable[[], None]:
    """Return the command bound to `args`. An options dataclass may raise `InputError`."""

    def defer_call(function: Callable) -> Any:
        if isinstance(function, functools.partial):  # A preset, whose keywords are defaults.
            return functools.partial(defer_call(function.func), **function.keywords)
        return functools.wraps(function)(lambda *a, **k: functools.partial(function, *a, **k))

    try:
        with redirect_stderr(usage := io.StringIO()):
            if isinstance(main, Mapping):
                subcommands = {name: defer_call(function) for name, function in main.items()}
                return tyro.extras.subcommand_cli_from_dict(
                    subcommands, prog=prog, args=args, config=_TYRO_CONFIG
                )
            return tyro.cli(defer_call(main), prog=prog, args=args, config=_TYRO_CONFIG)
    except SystemExit as system_exit:
        cause = system_exit.__context__
        while cause and not isinstance(cause, InputError):  # tyro would print it in a panel.
            cause = cause.__context__
        if cause:
            raise cause from None
        sys.stderr.write(usage.getvalue())
        raise


def get_cache_directory(kind: str) -> Path:
    """Return the user's cache directory for files of this `kind`."""
    return Path(platformdirs.user_cache_dir("flamejax")) / kind


def _to_flag(parameter: str) -> str:
    return "--" + parameter.removeprefix("--").replace("_", "-")


def _find_list_flags(function: Callable) -> Iterator[str]:
    """Yield the flags that take a variable number of values."""
    for name, parameter in inspect.signature(function).parameters.items():
        annotation: Any = parameter.annotation
        if tyro.conf.UseAppendAction in typing.get_args(annotation):  # tyro accumulates these.
            continue
        if dataclasses.is_dataclass(annotation):
            yield from _find_list_flags(typing.cast(Callable, annotation))
        for member in (annotation, *typing.get_args(annotation)):
            if typing.get_origin(member) is list or ... in typing.get_args(member):
                yield _to_flag(name)


def _merge_repeated_flags(args: Sequence[str], list_flags: set[str]) -> list[str]:
    """Merge a repeated list flag's values into its first occurrence. tyro keeps only the last."""
    groups: list[list[str]] = [[]]
    groups_by_flag: dict[str, list[str]] = {}
    current = groups[0]
    for arg in args:
        name, equals, value = arg.partition("=")
        if not arg.startswith("--"):
            current.append(arg)
        elif _to_flag(name) in groups_by_flag:
            current = groups_by_flag[_to_flag(name)]
            current += [value] if equals else []
        elif _to_flag(name) in list_flags:
            current = groups_by_flag[_to_flag(name)] = [name, value] if equals else [name]
            groups.append(current)
        else:
            groups.append(current := [arg])
    return [arg for group in groups for arg in group]


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_stderr(_rewrite_as_flags(record.getMessage()))


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    """Print the library's log messages to stderr within the context."""
    handler, loggers = _StderrHandler(), [logging.getLogger(package) for package in _PACKAGES]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
            logger.propagate = True


def _rewrite_as_flags(text: str) -> str:
    """Rewrite parameters in `text`, such as `batch`, `face=2` and `aligned=True`, as flags."""

    def format_flag(match: re.Match[str]) -> str:
        name, value = match.groups()
        if value == "False":
            return _to_flag(f"no_{name}")
        return _to_flag(name) if value in (None, "True") else f"{_to_flag(name)} {value}"

    return re.sub(r'`([a-z][a-z0-9_]*)(?:="?([\w.-]+)"?)?`', format_flag, text)


def format_error(error: Exception) -> str:
    """Format `error` as one line."""
    text = _rewrite_as_flags(str(error))
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}."
    return "error: " + " ".join(text.splitlines())


def print_stderr(message: str) -> None:
    """Print to stderr without breaking a progress bar."""
    tqdm.write(message, sys.stderr)


def reject_options(reason: str, **options: object) -> None:
    """Raise `InputError` for the first of `options` that is truthy, which means that it is set."""
    for name, value in options.items():
        if value:
            raise InputError(f"{_to_flag(name)} has no effect {reason}.")


def parse_named_values(flag: str, entries: Sequence[str]) -> dict[str, float]:
    """Parse the NAME=NUMBER `entries` of `flag`. A number alone has the name ""."""
    values: dict[str, float] = {}
    for entry in entries:
        name, _, text = entry.rpartition("=")
        if name.casefold() in map(str.casefold, values):
            raise InputError(f"{flag} {entry} would override an earlier value. Give only one.")
        values[name] = parse_float(text, entry)
    return values


def parse_float(text: str, context: str) -> float:
    """Parse `text`, a substring of the argument `context`, as a finite number."""
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{context!r} needs a number, such as 0.7, instead of {text!r}.")
