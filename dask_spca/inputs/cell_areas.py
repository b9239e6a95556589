"""Reads a file of cell areas as weights."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from dask_spca._util.scratch import Scratch
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs import stored_values
from dask_spca.inputs.contents import Wanted
from dask_spca.inputs.opening import find
from dask_spca.options import ReadOptions


@dataclass(frozen=True)
class _Area(Wanted):
    def among(self, names: Collection[str], candidates: Collection[str]) -> list[str]:
        if self.asked:
            return super().among(names, candidates)
        found = [name for name in names if "area" in name.lower()] or list(candidates)
        if len(found) != 1:
            raise InputError(
                f"The file of cell areas has the variables {listing(found)}. Add the name of one, "
                "as in areas.nc:areacella."
            )
        return found


def place_and_variable(given: str) -> tuple[str, str | None]:
    """From `FILE` or `FILE:VARIABLE`."""
    place, _, variable = given.rpartition(":")
    has_variable = not Path(given).exists() and place and not variable.startswith(("/", "\\"))
    return (place, variable) if has_variable else (given, None)


def area_weights(given: str) -> xr.DataArray | np.ndarray:
    """The square roots, as `coslat` takes too, so that variance counts by area."""
    place, variable = place_and_variable(given)
    found = find(place, ReadOptions(), _Area([variable] if variable else None))
    field = found.fields[0]
    shape, decoding = field.storage.grid.shape, stored_values.decoding(field, "auto")
    box = tuple(slice(0, size) for size in shape)
    stored = field.storage.connect(1).read(box, Scratch()).reshape(1, -1)
    areas = decoding.mask(stored, np.dtype(float), Scratch()).astype(float).reshape(shape)
    areas = areas * decoding.scale + decoding.offset
    if (areas < 0).any():
        raise InputError(f"{place} has negative values, so they are not cell areas.")
    if field.dims is None:
        return np.asarray(np.sqrt(areas))
    weights = xr.DataArray(np.sqrt(areas), found.coordinates(field.dims), field.dims)
    return weights.squeeze(drop=True)
