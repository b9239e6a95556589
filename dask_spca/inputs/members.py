"""Tells which ensemble member each netCDF file holds, where the files have no dimension for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from dask_spca._util.text import short_names
from dask_spca.inputs.from_xarray import is_time

_NAMES = ("member", "member_id", "realization", "number", "ensemble", "ensemble_member", "ens")
_ATTRIBUTES = ("variant_label", "realization")  # of CMIP6 and CMIP5


@dataclass(frozen=True)
class Members:
    dim: str
    files: dict[Any, dict[Path, xr.Dataset]]  # by each member's label


def members(files: Mapping[Path, xr.Dataset], sample_dims: Sequence[Any]) -> Members | None:
    """By a scalar coordinate or CMIP's attributes. Else each file is one, if `sample_dims` says so.

    It says so by naming a dimension that the files lack.
    """
    parts = list(files.values())
    lacking = [
        dim
        for dim in sample_dims
        if isinstance(dim, str)
        and not dim.lstrip("-").isdigit()
        and not any(dim in part.dims for part in parts)
        and not (dim == "time" or (dim in parts[0].variables and is_time(parts[0].variables[dim])))
    ]
    known = [
        str(name)
        for name, variable in parts[0].variables.items()
        if name in (*lacking, *_NAMES) or str(variable.attrs.get("standard_name")) == "realization"
    ]
    for name in known:
        if all(name in part.variables and not part[name].dims for part in parts):
            labels: list[Any] = [part[name].values[()] for part in parts]
            if len(set(labels)) > 1:
                bare = {path: part.drop_vars(name) for path, part in files.items()}
                return _grouped(next(iter(lacking), name), labels, bare)
    for name in _ATTRIBUTES:
        labels = [str(part.attrs.get(name, "")) for part in parts]
        if all(labels) and len(set(labels)) > 1:
            return _grouped(next(iter(lacking), "member"), labels, files)
    is_ensemble = lacking and (len(files) > 1 or lacking[0] in _NAMES)
    return _grouped(lacking[0], short_names(list(files)), files) if is_ensemble else None


def _grouped(dim: str, labels: Sequence[Any], files: Mapping[Path, xr.Dataset]) -> Members:
    groups: dict[Any, dict[Path, xr.Dataset]] = {}
    for label, (path, part) in zip(labels, files.items(), strict=True):
        groups.setdefault(label, {})[path] = part
    return Members(dim, groups)
