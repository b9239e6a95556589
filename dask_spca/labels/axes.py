"""Which coordinates are latitudes and longitudes, and their values in degrees."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca.labels.storable import Variable

type Axis = Literal["latitude", "longitude"]
ROTATED = 4  # the likeness of a rotated grid's own axis


def likeness(name: str, attrs: Mapping[str, Any], axis: Axis) -> int:
    """How surely a coordinate is that axis of its grid: 0 for not at all.

    Attributes outrank the name. A rotated grid's own axis outranks the true one beside it.
    """
    name, short = name.lower().rpartition("/")[2], axis[:3]
    standard = str(attrs.get("standard_name"))
    if standard == f"grid_{axis}" or name in (f"grid_{axis}", f"r{short}"):
        return ROTATED
    direction = "north" if axis == "latitude" else "east"
    units = re.fullmatch(
        f"degrees?[_ ]?({direction}|{direction[0]})", str(attrs.get("units")).lower()
    )
    named = name in (axis, short) or (in_radians(attrs) and short in name)
    return 2 * bool(units or standard == axis) + named


def is_geographic(name: str, attrs: Mapping[str, Any]) -> bool:
    return bool(likeness(name, attrs, "latitude") or likeness(name, attrs, "longitude"))


def in_radians(attrs: Mapping[str, Any]) -> bool:
    return bool(re.fullmatch(r"rad(ians?)?([_ ]\w+)?", str(attrs.get("units")).strip().lower()))


def degrees(variable: Variable) -> Array:
    values = variable.values
    return np.asarray(np.rad2deg(values.astype(float))) if in_radians(variable.attrs) else values
