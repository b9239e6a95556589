"""What a variable's stored numbers mean, by the conventions of CF and netCDF, for every reader.

Rules are worked out on the stored values. Where xarray has unpacked those, the rules that it
leaves out are unpacked in the same way.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Field
from dask_spca.table import Decoding
from dask_spca.table.decoding import RangedDecoding, other_signedness

logger = logging.getLogger("dask_spca")

MASKS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")
RANGES = ("valid_range", "valid_min", "valid_max")
# Bytes have one too, but too few values to spare it.
DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
_ROUNDING = 4 * float(np.finfo(np.float32).eps)

type Attributes = Mapping[str, Any]


def decoding(field: Field, fill_value: Any, drops_nothing: bool = False) -> Decoding:
    """`drops_nothing` is for scores, where a sample without values shows as NaN."""
    dtype, auto = field.storage.dtype, fill_value == "auto"
    masked = set(representable(field.seen_as_nan, dtype))
    if not auto:
        masked.update(representable([fill_value], dtype))
    limits = []
    for applied in field.applied or ({},):
        markers = _markers(field, applied, fill_value)
        values = [value for found in markers.values() for value in found]
        masked.update(_as_read([v for v in values if not _is_masked(v, applied)], applied, dtype))
        limits.append(_limits(field, applied))
    if auto:
        _require_masked(field, masked)
    plain = Decoding(
        masked=tuple(sorted(masked)),
        scale=float(_numbers(field.attrs.get("scale_factor"), 1)[0]),
        offset=float(_numbers(field.attrs.get("add_offset"), 0)[0]),
        unsigned=_flips_sign(field.attrs, dtype),
        zeros_became_nan=field.zeros_became_nan and fill_value != 0,
    )
    low, high = min(low for low, _ in limits), max(high for _, high in limits)
    if not auto or (low, high) == (-np.inf, np.inf):
        return plain
    ranged = RangedDecoding(**vars(plain), low=low, high=high)
    return ranged if drops_nothing else replace(ranged, refusal=_refusal(field))


def causes(field: Field, fill_value: Any) -> list[str]:
    """In words, each rule by which a stored number counts as missing."""
    markers = _markers(field, field.applied[0] if field.applied else {}, fill_value)
    found = [f"{rule} ({', '.join(map(_text, values))})" for rule, values in markers.items()]
    if field.seen_as_nan and "missing_value" not in markers:
        found.append(f"_FillValue ({', '.join(map(_text, field.seen_as_nan))})")
    if fill_value == "auto" and (ranges := _ranges(field)):
        found.append(f"values outside {ranges}")
    return [*field.causes, *found]


def keeping_only_the_fill_value(field: Field) -> str:
    """The option that switches off the other rules."""
    attrs = {**(field.applied[0] if field.applied else {}), **field.attrs}
    declared = [v for name in MASKS for v in _numbers(attrs.get(name))] + [*field.seen_as_nan]
    declared = [value for value in declared if value == value]
    return f"fill_value={_text(declared[0]) if declared else None}"


def representable(values: Iterable[Any], dtype: np.dtype[Any]) -> list[Any]:
    """The values in an array's own type: 1e20 is another number in float32, and 255 in int8."""
    found = []
    for value in (number for given in values for number in _numbers(given)):
        with np.errstate(invalid="ignore", over="ignore"):
            cast = np.array(value).astype(dtype)
        if cast == value or (dtype.kind == "f" and np.isfinite(cast)):
            found.append(cast[()])
    return found


def _markers(field: Field, applied: Attributes, fill_value: Any) -> dict[str, list[Any]]:
    """The stored values that stand for a missing one, by rule."""
    attrs, stored = {**applied, **field.attrs}, np.dtype(applied.get("dtype", field.storage.dtype))
    flipped = _flips_sign(attrs, stored)
    rules = {name: _numbers(attrs.get(name)) for name in MASKS}
    if stored == np.float64:  # the file may hold -99.9 where a float32 attribute says so
        narrow = representable(rules["missing_value"], np.dtype(np.float32))
        rules["missing_value"] += [
            float(str(v)) for v in narrow if float(v) in rules["missing_value"]
        ]
    if field.netcdf and not flipped and attrs.get("_FillValue") is None:
        rules["netCDF's default fill value"] = [DEFAULT_FILLS.get(stored.name)]
    # 0 is zarr v2's default, so it says nothing, unless it is all that a packed array has.
    declared = field.seen_as_nan or any(name in attrs for name in MASKS)
    if field.store_fill != 0 or (attrs.keys() & set(PACKING) and not declared):
        rules["the array's own fill value"] = [field.store_fill]
    if fill_value != "auto":
        rules = {"fill_value": [fill_value]}
    found = {}
    for rule, values in rules.items():
        own = representable(values, stored)
        if flipped:  # a value may be given as it is stored, or as it is meant
            own += [v.view(stored) for v in representable(values, other_signedness(stored))]
        if own:
            found[rule] = sorted(set(own))
    return found


def _is_masked(stored: Any, applied: Attributes) -> bool:
    """Whether xarray has made NaN of a value, so that no sweep is needed to find it."""
    flipped = _flips_sign(applied, stored.dtype)
    meant = stored.view(other_signedness(stored.dtype)) if flipped else stored
    fill = applied.get("_FillValue", ())
    return any(stored == value for value in np.ravel(fill)) or any(
        meant == value for value in np.ravel(applied.get("missing_value", ()))
    )


def _as_read(stored: list[Any], applied: Attributes, dtype: np.dtype[Any]) -> Array:
    values = np.array(stored, applied.get("dtype", dtype))
    if _flips_sign(applied, values.dtype):
        values = values.view(other_signedness(values.dtype))
    return _unpacked(values, applied, dtype)


def _unpacked(values: Array, applied: Attributes, dtype: np.dtype[Any]) -> Array:
    """In xarray's own steps, so that it rounds in the same way."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = values.astype(dtype)
        if "scale_factor" in applied:
            values *= applied["scale_factor"]
        if "add_offset" in applied:
            values += applied["add_offset"]
    return values


def _limits(field: Field, applied: Attributes) -> tuple[float, float]:
    """The lowest and highest valid value that the storage can give."""
    attrs, dtype = {**applied, **field.attrs}, field.storage.dtype
    stored = np.dtype(applied.get("dtype", dtype))
    ends = _numbers(attrs.get("valid_range"))
    if len(ends) != 2:
        ends = [_numbers(attrs.get(name), np.nan)[0] for name in RANGES[1:]]
    if stored.kind == "b" or np.isnan(np.array(ends, float)).all():
        return -np.inf, np.inf
    low, high = _in_stored_units(ends, attrs, stored)
    if stored.kind != "f":
        whole = np.iinfo(other_signedness(stored) if _flips_sign(attrs, stored) else stored)
        low = -np.inf if low <= whole.min else int(np.ceil(low))
        high = np.inf if high >= whole.max else int(np.floor(high))
    if dtype.kind != "f":
        return low, high
    with np.errstate(over="ignore"):
        both = np.array([low, high], stored if stored.kind == "f" else float)
    backwards = _numbers(applied.get("scale_factor"), 1)[0] < 0
    low, high = _unpacked(both, applied, dtype).tolist()[:: -1 if backwards else 1]
    return low, high


def _in_stored_units(ends: list[Any], attrs: Attributes, stored: np.dtype[Any]) -> list[float]:
    """A range has the stored type if it is in packed units, and otherwise the unpacked type."""
    given = next(np.asarray(end).dtype for end in ends if end == end)
    scale, offset = (
        _numbers(attrs.get("scale_factor"), 1)[0],
        _numbers(attrs.get("add_offset"), 0)[0],
    )
    from_json = not any(hasattr(attrs.get(name), "dtype") for name in RANGES)
    unpacked = given.kind == "f" and given != stored and not (from_json and stored.kind == "f")
    if _flips_sign(attrs, stored) and given.kind != "f":
        meant = other_signedness(stored)
        ends = [next((v.view(meant) for v in representable([e], stored)), e) for e in ends]
    low, high = (float(e) if e == e else s * np.inf for e, s in zip(ends, (-1, 1), strict=True))
    if not unpacked or (scale, offset) == (1, 0) or not scale:
        return [low, high]
    # A value on the limit may have been unpacked to just beyond it.
    step = abs(scale) / 2 if stored.kind != "f" else np.inf
    low -= min(_ROUNDING * (abs(low) + abs(offset)), step)
    high += min(_ROUNDING * (abs(high) + abs(offset)), step)
    limits = [(end - float(offset)) / float(scale) for end in (low, high)]
    return limits[::-1] if scale < 0 else limits


def _flips_sign(attrs: Attributes, dtype: np.dtype[Any]) -> bool:
    return (dtype.kind, str(attrs.get("_Unsigned")).lower()) in (("i", "true"), ("u", "false"))


def _numbers(attribute: Any, default: Any = None) -> list[Any]:
    """Some programs write numbers as text. Any other text says nothing."""
    found = []
    for value in np.ravel([] if attribute is None else attribute):
        try:
            words = value.replace(",", " ").split() if isinstance(value, str) else None
            found += [value] if words is None else list(map(float, words))
        except ValueError:
            logger.info("Ignoring the attribute value %r, which is no number", attribute)
    found = [value for value in found if isinstance(value, int | float | np.number | np.bool_)]
    return found or ([] if default is None else [default])


def _text(value: Any) -> str:
    return str(value).removesuffix(".0")  # every digit: rounded, it would mask nothing


def _ranges(field: Field) -> str:
    attrs = {**(field.applied[0] if field.applied else {}), **field.attrs}
    given = {name: _numbers(attrs.get(name)) for name in RANGES}
    return " and ".join(f"{k} ({' to '.join(map(_text, v))})" for k, v in given.items() if v)


def _refusal(field: Field) -> str:
    return (
        f"Whole features or samples of {repr(field.name) if field.name else 'the data'} have "
        f"values, but none within its {_ranges(field)}, so that range is probably wrong. "
        f"Pass {keeping_only_the_fill_value(field)} to ignore it. If it is right, first mask "
        "those values with xarray's where."
    )


def _require_masked(field: Field, masked: set[Any]) -> None:
    declared = [value for name in MASKS for value in _numbers(field.attrs.get(name))]
    for fill in field.unmasked_fills:
        if fill not in [*masked, *declared, field.store_fill]:
            raise InputError(
                f"This lazy array is computed from a zarr array whose fill value, {_text(fill)}, "
                "is not masked, so missing values would count as data. Start from "
                f"data.where(data != {_text(fill)}) and pass fill_value=None, which alone is "
                "enough if none are missing."
            )
