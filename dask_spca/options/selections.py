"""Choices of features and samples: how they are typed as flags, and how a result records them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dask_spca.errors import InputError
from dask_spca.options.kinds import NAMES, WORDS, Kind, is_list, number, plain

GIVEN = "(given)"  # stands in a record for a mask, or for a list of labels
DATE_PARTS: dict[str, Sequence[Any]] = {  # with the values that come round again
    "year": (),
    "season": ("DJF", "MAM", "JJA", "SON"),
    "quarter": range(1, 5),
    "month": range(1, 13),
    "day": range(1, 32),
    "dayofyear": range(1, 367),
    "dayofweek": range(7),
    "hour": range(24),
    "minute": range(60),
}
_RULE = re.compile(r"([^=]+)=(.+)")
_RANGE = re.compile(r"(-?[\d.-]*):(-?[\d.-]*)")
_DATE = re.compile(r"\d{1,4}(-\d\d?){1,2}")


class TypedRules(dict[str, Any]):
    """Words such as `level=500`, which are labels after all if the data has no `level`."""

    words: list[str]


def _from_words(words: list[str]) -> Any:
    matches = [match for word in words if (match := _RULE.fullmatch(word))]
    if len(matches) < len(words):
        return words
    if len({match[1] for match in matches}) < len(matches):
        if not any(_RANGE.fullmatch(match[2]) for match in matches):
            return words
        raise InputError(
            "A selection takes one range per coordinate. For more, use a mask in Python."
        )
    rules = TypedRules((match[1], _rule(match[2])) for match in matches)
    rules.words = words
    return rules


def _rule(text: str) -> Any:
    if not (match := _RANGE.fullmatch(text)):
        return [
            int(word) if re.fullmatch(r"-?[1-9]\d*|0", word) else word for word in text.split(",")
        ]
    try:
        return slice(
            *(
                end if _DATE.fullmatch(end) else number(end) if end else None
                for end in match.groups()
            )
        )
    except ValueError:
        raise InputError(
            "A range needs numbers or dates, as in lat=-20:20 or time=1980-06:2020."
        ) from None


def recorded(selection: Any) -> Any:
    """As JSON, which the option takes back."""
    if isinstance(selection, list) and len(selection) == 1:
        selection = selection[0] if isinstance(selection[0], str) else selection
    if selection is None or isinstance(selection, str):
        return selection
    if not isinstance(selection, Mapping):
        return GIVEN
    if any(getattr(rule, "ndim", 0) and rule.dtype == bool for rule in selection.values()):
        return GIVEN
    return {str(name): _recorded_rule(rule) for name, rule in selection.items()}


def names_in(samples: Any) -> list[str]:
    """The labels that a choice of samples may refer to."""
    found = samples if isinstance(samples, Mapping) else [recorded(samples)]
    return [name for name in found if isinstance(name, str) and name != GIVEN]


def without_date_part(name: str) -> str:
    """`time` for `time.month`, but `percent.mt` as it is."""
    stem, _, part = name.rpartition(".")
    return stem if stem and part in DATE_PARTS else name


def _recorded_rule(rule: Any) -> Any:
    if isinstance(rule, slice):
        return {"from": _recorded_value(rule.start), "to": _recorded_value(rule.stop)}
    if getattr(getattr(rule, "dtype", None), "tz", None) is None:
        rule = getattr(rule, "values", rule)  # of a DataArray or a Series
    return list(map(_recorded_value, rule if is_list(rule) else [rule]))


def _recorded_value(value: Any) -> Any:
    if getattr(getattr(value, "dtype", None), "kind", "") == "M":
        return str(getattr(value, "values", value))
    value = plain(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _checked(name: str, value: Any) -> Any:
    if type(value) is not dict:
        return value
    return {
        key: slice(rule["from"], rule["to"])
        if isinstance(rule, dict) and rule.keys() == {"from", "to"}
        else rule
        for key, rule in value.items()
    }


SELECTION = Kind(_checked, WORDS, _from_words)


def _terms(name: str, value: Any) -> tuple[str, ...]:
    items = value if is_list(value) else [value]
    if getattr(value, "ndim", 0) > 1 or not all(isinstance(plain(x), str | int) for x in items):
        raise InputError(
            f"{name} takes names, not values. Add the values to the data as a coordinate or a "
            "column, and give its name."
        )
    return tuple(map(str, NAMES.checked(name, list(items))))


TERMS = replace(NAMES, checked=_terms)


def _exclusion(name: str, value: Any) -> Any:
    """Names become a tuple. A mask or a dict is checked against the data."""
    if isinstance(value, Mapping | slice) or getattr(value, "ndim", 1) > 1:
        return value
    items = tuple(map(plain, value if is_list(value) else [value]))
    if not items:
        return None
    return items if all(type(item) in (str, int, float) for item in items) else value


EXCLUSION = Kind(_exclusion, WORDS, _from_words)
