"""The plain values and arrays in a pickle or a joblib file, read without running any of it.

Nothing that the file names is imported or called. `pickletools` only splits it into instructions,
and any object but a container, a number, text or a numeric array stays an inert `_Call`.
"""

import math
import mmap
import pickletools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qcnet.core.errors import SlideError

MAX_PICKLE_BYTES = 1 << 30

_LITERAL = re.compile(r"BININT\d?|LONG1|BINFLOAT|BYTEARRAY8|(SHORT_)?BIN(UNICODE|BYTES|STRING)8?")
_LITERALS = {each.name for each in pickletools.opcodes if _LITERAL.fullmatch(each.name)}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_MOST_INSTRUCTIONS = 1_000_000
"""And one more for every two bytes. Denser files hold no arrays, and would fill memory."""


@dataclass(slots=True, eq=False, repr=False)
class _Call:
    """What a name would have been called with, and the value that is known to result."""

    name: str
    arguments: Any = ()
    value: Any = None


def unpickle(path: Path, start: int = 0) -> Any:
    """The value that begins `start` bytes in. An array of objects becomes a list.

    Raises:
        ValueError, LookupError, TypeError, AttributeError: The file is damaged.
    """
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise SlideError(
            f"{path} is a pickle of over {MAX_PICKLE_BYTES >> 30} GiB, which would be held whole. "
            "Save a mask as a tiled TIFF, or a .dat with TIAToolbox's store_from_dat(IN).dump(OUT)."
        )
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        data.seek(start)
        return _load(data)


def _load(data: Any) -> Any:
    stack: list[Any] = []
    outer: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for count, (instruction, argument, place) in enumerate(pickletools.genops(data)):
        if count > _MOST_INSTRUCTIONS + (place or 0) // 2:
            raise ValueError("it holds millions of tiny values")
        match name := instruction.name:
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(_resolved(memo[argument]))
            case _ if name in _LITERALS:
                stack.append(argument)
            case "MARK":
                outer.append(stack)
                stack = []
            case "TUPLE" | "FROZENSET":
                items, stack = stack, outer.pop()
                stack.append(tuple(items))
            case "SETITEMS" | "APPENDS" | "ADDITEMS":
                items, stack = stack, outer.pop()
                _extend(stack[-1], items)
            case "SETITEM" | "APPEND":
                items = [stack.pop() for _ in range(1 + (name == "SETITEM"))]
                _extend(stack[-1], items[::-1])
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if name in _TUPLES:
                stack[-_TUPLES[name] :] = [tuple(stack[-_TUPLES[name] :])]
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "GLOBAL":
                stack.append(_Call(str(argument).rpartition(" ")[2]))
            case "STACK_GLOBAL":
                stack[-2:] = [_Call(stack[-1])]
            case "REDUCE" | "NEWOBJ":
                stack[-2:] = [_called(stack[-2].name, stack[-1])]
            case "BUILD":
                state = stack.pop()
                stack[-1].value = _built(stack[-1], state, data)
                stack[-1] = _resolved(stack[-1])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(f"it uses the pickle instruction {name}")
    return stack.pop()


def _resolved(item: Any) -> Any:
    return item.value if type(item) is _Call and item.value is not None else item


def _extend(container: Any, items: list[Any]) -> None:
    if isinstance(container, list):
        container += items
    elif isinstance(container, dict):  # hashing nested tuples could take for ever
        pairs = zip(items[::2], items[1::2], strict=True)
        container.update(pair for pair in pairs if isinstance(pair[0], str | int))


def _called(name: str, arguments: tuple[Any, ...]) -> Any:
    match name, arguments:
        case "OrderedDict" | "defaultdict", _:
            return {}
        case "scalar", (np.dtype() as dtype, bytes() as stored):
            return np.frombuffer(stored, dtype).item()
        case "_frombuffer", (stored, np.dtype() as dtype, shape, order, *_):
            return _array(stored, dtype, shape, order == "F")
    return _Call(name, arguments)


def _built(call: _Call, state: Any, data: Any) -> Any:
    match call.name, call.arguments, state:
        case "dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *_):
            return np.dtype(order + code) if re.fullmatch(r"[biuf][1248]|O[48]", code) else None
        case "_reconstruct", _, (*_, list() as objects):
            return objects
        case "_reconstruct", _, (_, shape, np.dtype() as dtype, fortran, stored):
            return _array(stored, dtype, shape, fortran is True)
        case "NumpyArrayWrapper", _, {"shape": shape, "dtype": dtype, "order": order}:
            # joblib puts an array's bytes straight after the instructions that describe it.
            if dtype.hasobject:
                return _load(data)
            if state.get("numpy_array_alignment_bytes"):
                data.read(data.read_byte())
            size = int(math.prod(map(float, shape))) * dtype.itemsize
            return _array(data.read(size), dtype, shape, order == "F")
    return None


def _array(stored: bytes, dtype: np.dtype[Any], shape: Any, fortran: bool) -> Any:
    """NumPy refuses to make objects from bytes, so this gives only numbers."""
    return np.frombuffer(stored, dtype).reshape(shape, order="F" if fortran else "C")
