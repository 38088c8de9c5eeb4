"""The exception for invalid input, and the checks that raise it."""

import difflib
from collections.abc import Iterable, Sequence

__all__ = ["InputError", "match_name", "require_between"]


class InputError(ValueError):
    """A file or an argument is invalid. The message names it, the cause and the fix.

    Parameters are in backticks, as `batch` or `aligned=True`, so that a command can substitute the
    corresponding flag.
    """


def match_name(name: str, known: Iterable[str], kind: str) -> str:
    """Look up `name` in `known`, ignoring case.

    Args:
        name: The name to look up.
        known: The valid names.
        kind: The noun for a name in the error message, such as "direction".

    Returns:
        The matching entry, as `known` spells it.

    Raises:
        InputError: If no entry matches. The message suggests the closest and lists all.
    """
    entries = {entry.casefold(): entry for entry in sorted(known)}
    if name.casefold() in entries:
        return entries[name.casefold()]
    closest = difflib.get_close_matches(name.casefold(), entries, n=1)
    hint = f" Did you mean {entries[closest[0]]!r}?" if closest else ""
    choices = ", ".join(entries.values()) or "none"
    raise InputError(f"There is no {kind} {name!r}.{hint} Available: {choices}.")


def require_between(low: float, high: float, **parameters: float | Sequence[float]) -> None:
    """Check that every value of each parameter is in the range from `low` to `high`.

    Args:
        low: The inclusive minimum.
        high: The inclusive maximum.
        **parameters: A number or a sequence of numbers for each parameter name.

    Raises:
        InputError: If a value is out of range or NaN.
    """
    for name, values in parameters.items():
        for value in values if isinstance(values, Sequence) else [values]:
            if not low <= value <= high:
                raise InputError(f"`{name}` must be from {low:,} to {high:,}, but is {value}.")
