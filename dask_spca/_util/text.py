"""Makes users' text safe to show."""

import re
from collections.abc import Iterable
from typing import Any

_SHOWN_CHOICES = 30
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Labels may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def listing(names: Iterable[Any]) -> str:
    names = list(names)
    more = f" and {len(names) - _SHOWN_CHOICES} more" if len(names) > _SHOWN_CHOICES else ""
    return ", ".join(map(repr, names[:_SHOWN_CHOICES])) + more
