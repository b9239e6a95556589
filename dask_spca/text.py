"""Makes users' text safe to show."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Labels may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))
