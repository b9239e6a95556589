"""Values as JSON and arrays, with no pickle: to save them, or to tell whether two are the same."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array


def digest(value: Any) -> str:
    arrays: dict[str, Array] = {}
    found = hashlib.sha256(json.dumps(pack(value, arrays)).encode())
    for array in arrays.values():
        found.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return found.hexdigest()


def pack(value: Any, arrays: dict[str, Array]) -> Any:
    """JSON for a value, with its arrays moved to `arrays`. No pickle is involved."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, tuple | list):
        return [pack(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"fields": {key: pack(item, arrays) for key, item in value.items()}}
    if is_dataclass(value):
        items = {field.name: getattr(value, field.name) for field in fields(value)}
        # Digests that were saved before these fields existed must still match.
        for name in getattr(value, "LATER_FIELDS", ()):
            if items[name] == getattr(type(value), name):
                del items[name]
        return {"kind": type(value).__name__, **pack(items, arrays)}
    if isinstance(value, np.dtype):
        return value.name
    return value.item() if isinstance(value, np.generic) else value


def flattened(value: Any) -> dict[str, Any]:
    """The fields of a dataclass or dict, with those of nested ones, unless empty, among them."""
    flat: dict[str, Any] = {}
    for name, item in (value if isinstance(value, dict) else vars(value)).items():
        if not (is_dataclass(item) or isinstance(item, dict)):
            flat[name] = item
        elif item:
            flat |= flattened(item)
    return flat


def rebuilt(kind: Any, flat: Mapping[str, Any]) -> Any:
    """The inverse of `flattened`, for the dataclass `kind`. Absent fields take their defaults."""
    nested = {f.name: rebuilt(f.type, flat) for f in fields(kind) if is_dataclass(f.type)}
    return kind(**nested, **{f.name: flat[f.name] for f in fields(kind) if f.name in flat})
