"""`csv_options`: what a CSV file's own text leaves open."""

import codecs
from collections.abc import Callable, Mapping
from typing import Any

from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.options.kinds import Kind, is_list, require_choice, whole_number


def _text(expected: str, accepts: Callable[[str], Any]) -> Callable[[str, Any], str]:
    def checked(name: str, value: Any) -> str:
        if isinstance(value, str) and accepts(value):
            return value
        raise InputError(f"{name} must be {expected}, not {value!r}.")

    return checked


def _is_encoding(name: str) -> bool:
    try:
        return bool(codecs.lookup(name))
    except LookupError:
        return False


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "date_format": _text("a pattern such as '%d/%m/%Y'", lambda text: "%" in text),
    "decimal": lambda name, value: require_choice(name, value, (".", ",")),
    "encoding": _text("the name of one, such as 'cp1252'", _is_encoding),
    "header": lambda name, value: require_choice(name, value, (True, False)),
    "missing": lambda _, value: list(map(str, value if is_list(value) else [value])),
    "separator": _text("one character", lambda text: len(text) == 1 and text not in '"\r\n'),
    "skip": whole_number(0).checked,
}


def _checked(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or value.keys() - _CHECKS.keys():
        raise InputError(f"{name} must be a dict with any of {listing(_CHECKS)}, not {value!r}.")
    return {key: _CHECKS[key](f"{key} in {name}", item) for key, item in value.items()}


def _from_flag(words: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, _, text in (word.partition("=") for word in words):
        if key == "missing":
            found.setdefault(key, []).append(text)
        elif key == "skip" and text.isdigit():
            found[key] = int(text)
        else:
            found[key] = {"true": True, "false": False, r"\t": "\t"}.get(text.lower(), text)
    return found


CSV_OPTIONS = Kind(_checked, {"nargs": "+", "action": "extend", "metavar": "KEY=VALUE"}, _from_flag)
