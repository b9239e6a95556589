"""The kinds of value that options take: how each is checked, and how it is typed as a flag."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from dask_spca._util.files import as_place
from dask_spca.errors import InputError

WORDS: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}


@dataclass(frozen=True)
class Kind:
    """`checked(name, value)` gives the plain value, or raises.

    `flag` holds the keywords of argparse's `add_argument`, and `from_flag` turns what argparse
    found into the value that a Python caller would pass.
    """

    checked: Callable[[str, Any], Any] = lambda name, value: value
    flag: Mapping[str, Any] = field(default_factory=dict)
    from_flag: Callable[[Any], Any] = lambda found: found


def is_list(value: Any) -> bool:
    scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not scalar


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if is_list(value) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def choice(*choices: str) -> Kind:
    return Kind(lambda name, value: require_choice(name, value, choices), {"choices": choices})


SWITCH = Kind(
    lambda name, value: require_choice(name, value, (True, False)),
    {"action": argparse.BooleanOptionalAction},
)


def number(text: str) -> float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def one_number(
    expected: str,
    accepts: Callable[[float], bool],
    convert: Callable[[float], float] = float,
    optional: bool = False,
) -> Kind:
    def checked(name: str, value: Any) -> float | None:
        if (value := plain(value)) is None and optional:
            return None
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and accepts(value)):
            raise InputError(f"{name} must be {expected}, not {value!r}.")
        return convert(value)

    whole = convert is int
    return Kind(checked, {"type": int if whole else float, "metavar": "N" if whole else "X"})


def whole_number(least: int, optional: bool = False) -> Kind:
    expected = f"a whole number of at least {least}" + ", or None" * optional
    return one_number(expected, lambda x: x >= least and x == int(x), int, optional)


def per_component(one: Kind) -> Kind:
    """One number for all components, or one each: `5`, `7 4 4` or `7,4,4` as a flag."""

    def checked(name: str, value: Any) -> Any:
        if not is_list(value):
            return one.checked(name, value)
        if values := tuple(one.checked(name, item) for item in value):
            return values
        raise InputError(f"{name} is empty. Give at least one value.")

    def from_flag(groups: list[list[float]]) -> Any:
        values = [value for group in groups for value in group]
        return values if len(values) > 1 else values[0]

    return Kind(checked, {"type": numbers, "nargs": "+", "metavar": "N"}, from_flag)


def _names(name: str, value: Any) -> tuple[Any, ...]:
    names = tuple(map(plain, value if is_list(value) else [value]))
    if not names or len(set(names)) < len(names):
        raise InputError(f"{name} must give at least one name, and each only once, not {value!r}.")
    return names


NAMES = Kind(_names, WORDS, lambda words: [name for word in words for name in word.split(",")])
LABELS = Kind(flag=WORDS)  # checked against the data


def _weights(words: list[str]) -> Any:
    """One for all variables, or `NAME=...` for each. Text other than coslat names a file."""

    def one(text: str) -> Any:
        return float(text) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", text) else text

    named = dict(word.split("=", 1) for word in words if re.match(r"[^=]+=", word))
    if len(words) == 1 and (not named or os.path.exists(words[0].rsplit(":", 1)[0])):  # noqa: PTH110
        return one(words[0])
    if len(named) < len(words):
        raise InputError("Give --weights once, or once for each variable as NAME=WEIGHTS.")
    return {name: one(text) for name, text in named.items()}


WEIGHTS = Kind(flag={"action": "append", "metavar": "[NAME=]coslat|AREAS"}, from_flag=_weights)


def _checked_fill(name: str, value: Any) -> Any:
    value = plain(value)
    if not (isinstance(value, Real | None) or (isinstance(value, str) and value == "auto")):
        raise InputError(f"{name} must be a number, None or 'auto', not {value!r}.")
    return value


def fill_value(text: str) -> float | str | None:
    words = {"none": None, "auto": "auto"}
    return words[text.lower()] if text.lower() in words else number(text)


FILL_VALUE = Kind(_checked_fill, {"type": fill_value, "metavar": "X"})


def _mapping(name: str, value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dict of options for fsspec.")
    return value


def _secret_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:  # argparse would quote the text, credentials and all
        raise argparse.ArgumentTypeError(f"is not valid JSON ({error})") from None


CREDENTIALS = Kind(_mapping, {"type": _secret_json, "metavar": "JSON"})


def _size(name: str, value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(value)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise InputError(
            f"{name} must be a number of bytes or a size such as '4GB', not {value!r}."
        )
    return int(size)


SIZE = Kind(_size, {"metavar": "SIZE"})


def _folder(name: str, value: Any) -> Any:
    if not isinstance(as_place(value), os.PathLike):
        raise InputError(f"{name} must be the path of a folder on this machine.")
    return value


FOLDER = Kind(_folder, {"metavar": "FOLDER"})


def _device(name: str, value: Any) -> Any:
    if isinstance(value, str) and value == "gpu":
        raise InputError("This version has no GPU back end. Use device='cpu'.")
    return require_choice(name, value, ("cpu",))


DEVICE = Kind(_device, {"metavar": "cpu"})
