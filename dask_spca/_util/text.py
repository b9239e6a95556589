"""Makes users' text safe to show."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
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


def short_names(paths: Sequence[Path]) -> list[str]:
    """Absolute paths without the folders that they share."""
    shared = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(shared).as_posix() for path in paths]


def percent(share: float, decimals: int = 1) -> str:
    """With at least two significant digits, so that a small share never reads as zero."""
    if math.isnan(share):
        return ""
    if 0 < share < 1e-6:
        return "<0.0001%"
    zeros = -math.floor(math.log10(100 * share)) if share > 0 else 0
    return f"{share:.{max(decimals, zeros + 1)}%}" if share else "0%"
