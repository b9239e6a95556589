"""Which coordinates are latitudes and longitudes."""

import re
from collections.abc import Mapping
from typing import Any, Literal


def likeness(name: str, attrs: Mapping[str, Any], axis: Literal["latitude", "longitude"]) -> int:
    """How surely a coordinate is that axis: 0 for not at all. Attributes outrank the name."""
    direction = "north" if axis == "latitude" else "east"
    units = re.fullmatch(f"degrees?_?({direction}|{direction[0]})", str(attrs.get("units")).lower())
    return 2 * bool(units or attrs.get("standard_name") == axis) + (
        name.lower() in (axis, axis[:3])
    )
