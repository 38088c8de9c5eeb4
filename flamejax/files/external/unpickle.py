"""A pickle interpreter that builds plain data, and can neither import nor execute code.

`pickletools` parses the opcodes. An allowlist does not make `pickle.Unpickler` safe: a few bytes
can make it exhaust memory, hash for an unbounded time, or mutate an allowed object.
"""

import dataclasses
import pickletools
from collections.abc import Callable, Sized
from typing import Any

from flamejax.errors import InputError

_MAX_OPCODES = 20_000_000  # A training checkpoint has under a million.
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_TUPLE_LENGTHS = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL_TYPES = ("INT", "LONG", "FLOAT", "STRING", "UNICODE", "BYTE")


@dataclasses.dataclass(frozen=True)
class GlobalName:
    """A class or a function that a pickle references, such as "collections.OrderedDict"."""

    text: str


@dataclasses.dataclass
class DeferredValue:
    """An object that cannot be built until a BUILD opcode supplies its state."""

    build: Callable[[Any], Any]
    value: Any = None


class Record(dict):
    """Represents an object of any class as a dictionary of its attributes."""


class AllocationLimit:
    """Bounds the data that a file can expand to, such as by copying a long string repeatedly."""

    def __init__(self, file_size: int) -> None:
        self.remaining = 32 * file_size + (1 << 16)

    def consume(self, *values: Any) -> None:
        lengths = (len(x) for x in values if isinstance(x, Sized) and not hasattr(x, "shape"))
        self.remaining -= sum(lengths)
        if self.remaining < 0:
            raise ValueError("it exceeds the allocation limit for its file size")


def unpickle(
    stream: Any,
    handle_call: Callable[[str, tuple], Any],
    load_persistent: Callable[[Any], Any],
    limit: AllocationLimit,
) -> Any:
    """Read one pickle.

    Args:
        stream: Has `read` and `readline`, which allocate no more than they return.
        handle_call: Returns the result of a call, given the function's name and arguments.
        load_persistent: Returns the object for a persistent ID.
        limit: Consumed by the length of every argument and state.
    """
    stack: list[Any] = []
    metastack: list[list[Any]] = []
    memo: dict[int, Any] = {}

    def pop_items(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    def pop_to_mark() -> list[Any]:
        nonlocal stack
        items, stack = stack, metastack.pop()
        return items

    argument: Any
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        if count > _MAX_OPCODES:
            raise InputError(f"has over {_MAX_OPCODES:,} opcodes. Save its values as arrays.")
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                metastack.append(stack)
                stack = []
            case "POP":
                stack.pop() if stack else pop_to_mark()
            case "POP_MARK":
                pop_to_mark()
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                value = memo[argument]
                stack.append(value.value if isinstance(value, DeferredValue) else value)
            case "NONE" | "NEWTRUE" | "NEWFALSE":
                stack.append(_CONSTANTS[name])
            case "EMPTY_TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop_items(_TUPLE_LENGTHS[name])))
            case "EMPTY_LIST" | "EMPTY_SET" | "EMPTY_DICT":  # Sets become lists, to avoid hashing.
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "LIST" | "FROZENSET" | "DICT":
                items = pop_to_mark()
                constructors: dict[str, Callable] = {"TUPLE": tuple, "DICT": _build_dict}
                stack.append(constructors.get(name, list)(items))
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = pop_items(1) if name == "APPEND" else pop_to_mark()
                if isinstance(stack[-1], Record):  # A subclass of list.
                    stack[-1].update(enumerate(items, len(stack[-1])))
                else:
                    list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = pop_items(2) if name == "SETITEM" else pop_to_mark()
                dict.update(stack[-1], _build_dict(items))
            case "GLOBAL" | "STACK_GLOBAL":
                name_parts = argument.split(" ") if name == "GLOBAL" else pop_items(2)
                limit.consume(*name_parts)
                stack.append(GlobalName(".".join(name_parts)))
            case "REDUCE":
                function, arguments = pop_items(2)
                limit.consume(arguments, *arguments)
                stack.append(handle_call(function.text, tuple(arguments)))
            case "NEWOBJ" | "NEWOBJ_EX":
                pop_items(2 if name == "NEWOBJ" else 3)
                stack.append(Record())
            case "BUILD":
                target, state = pop_items(2)
                limit.consume(*(state if isinstance(state, tuple) else ()), state)
                stack.append(_apply_state(target, state))
            case "BINPERSID":
                stack.append(load_persistent(stack.pop()))
            case _ if any(word in name for word in _LITERAL_TYPES):
                stack.append(argument)
            case _:
                raise ValueError(f"it has the opcode {name}, which checkpoints do not use")
    return stack.pop()


def _build_dict(items: list[Any]) -> dict[Any, Any]:
    """Pair alternating keys and values. A slow-to-hash or unhashable key is replaced by its id."""
    keys = [x if isinstance(x, str | bytes | int | float | None) else id(x) for x in items[::2]]
    return dict(zip(keys, items[1::2], strict=True))


def _apply_state(target: Any, state: Any) -> Any:
    if isinstance(target, DeferredValue):
        target.value = target.build(state)
        return target.value
    if isinstance(target, Record):
        for attributes in state if isinstance(state, tuple) else [state]:  # Attributes, then slots.
            target.update(attributes if isinstance(attributes, dict) else {})
    return target  # The attributes of a state_dict contain only module versions.
