"""`flip`: the same result, with some components pointing the other way."""

from typing import Any

import numpy as np
import xarray as xr

from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.results.result import entry_of, open_result


def flip(result: Any, components: Any) -> xr.Dataset:
    """A copy of a result or a path in which these components, counted from 1, change their sign.

    Everything that depends on the sign changes with it, so their scores are negated and
    `inverse_transform` gives what it gave before.

    Examples
    --------
    >>> from dask_spca import fit
    >>> flip(fit([[0, 1], [2, 1], [4, 1]], n_components=1), 1).loadings.values
    array([[-1.,  0.]])
    """
    flipped = open_result(result).copy()
    chosen = known_components(flipped, components)
    for name, variable in flipped.data_vars.items():
        if (entry := entry_of(str(name))) and entry.signed:
            values = variable.variable
            for dim in entry.dims:
                if dim in ("component", "other_component"):
                    values = values * xr.where(flipped[dim].isin(chosen), -1, 1).variable
            flipped[name] = variable.copy(data=values.data + 0.0)  # no negative zeros
    return flipped


def known_components(result: xr.Dataset, components: Any) -> list[int]:
    present, asked = (np.ravel(numbers).tolist() for numbers in (result["component"], components))
    if unknown := [number for number in asked if number not in present or number is True]:
        raise InputError(f"The result has no component {unknown[0]!r}. It has {listing(present)}.")
    return list(dict.fromkeys(asked))
