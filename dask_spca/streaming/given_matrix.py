"""Checks and labels a covariance matrix that a user supplies."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Floats, Index, is_real
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.source import named_features
from dask_spca.labels import Labels
from dask_spca.labels.labels import FeatureGrid
from dask_spca.labels.storable import storable_coordinates
from dask_spca.results.result import require_free_names

# What rounding may do to an entry, as a share of sqrt(Sii Sjj).
_ROUNDING = {"float64": 1e-13, "float32": 1e-5}


def read_matrix(matrix: Any, feature_names: Any) -> tuple[Floats, Index, Labels, str]:
    """A symmetric copy on the features in use, those features, all labels, and the precision."""
    dim, names = "feature", None
    if isinstance(matrix, xr.DataArray) and matrix.ndim == 2:
        dim, matrix = str(matrix.dims[0]), matrix.to_pandas()
    if isinstance(matrix, pd.DataFrame):
        matrix = _rows_in_column_order(matrix)
        names = None if isinstance(matrix.columns, pd.RangeIndex) else matrix.columns
    given = np.asarray(matrix)
    if (
        given.ndim != 2
        or given.shape[0] != given.shape[1]
        or not given.size
        or not is_real(given.dtype)
    ):
        raise InputError(
            "A covariance is a square matrix of real numbers, but this has the shape "
            f"{given.shape} and the type {given.dtype}. Keep labels in the index; for data, call "
            "dask_spca.covariance."
        )
    grids = (FeatureGrid(None, (dim,), (len(given),), {}),)
    names = names if feature_names is None else feature_names
    labels = Labels(
        grids, {} if names is None else storable_coordinates(named_features(grids, names))
    )
    require_free_names(labels)
    columns = np.flatnonzero(~np.isnan(given).all(axis=0))
    values = given[np.ix_(columns, columns)].astype(float, copy=False)
    precision = _check(values, lambda i: labels.describe(int(columns[i])))
    narrow = given.dtype.kind == "f" and given.dtype.itemsize < 8
    return (values + values.T) / 2, columns, labels, "float32" if narrow else precision


def _rows_in_column_order(frame: Any) -> Any:
    rows, columns = frame.index.map(str), frame.columns.map(str)
    if rows.equals(columns) or len(rows) != len(columns):
        return frame
    if rows.is_unique and set(rows) == set(columns):
        return frame.iloc[rows.get_indexer(columns)]
    if any(isinstance(index, pd.RangeIndex) for index in (frame.index, frame.columns)):
        return frame
    odd = sorted(set(rows) ^ set(columns))
    raise InputError(
        f"The matrix's row and column labels differ: {listing(odd)}. Give both the same labels."
    )


def _check(values: Floats, name: Any) -> str:
    """The finest precision whose rounding explains the matrix's flaws."""
    if not values.size or not np.isfinite(values).all():
        raise InputError(
            "The matrix holds NaN or infinite entries. Drop those features, or fill them in."
        )
    if (values.diagonal() < -_ROUNDING["float64"] * values.diagonal().max()).any():
        raise InputError(
            f"The matrix is not a covariance: {name(values.diagonal().argmin())} has a negative "
            "variance. Check it."
        )
    np.fill_diagonal(values, values.diagonal().clip(0))
    deviation = np.sqrt(
        np.where(values.diagonal() > 0, values.diagonal(), values.diagonal().max() or 1)
    )
    correlation = values / np.outer(deviation, deviation)
    asymmetry = np.abs(correlation - correlation.T)
    if asymmetry.max() > _ROUNDING["float32"]:
        i, j = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise InputError(
            f"The matrix is not symmetric, so not a covariance: its entries for {name(i)} and "
            f"{name(j)} are {values[i, j]:g} and {values[j, i]:g}. Fill in both triangles; for "
            "data, call dask_spca.covariance."
        )
    for precision, rounding in _ROUNDING.items():
        # Random errors of that size move an eigenvalue by about twice the root of the width.
        slack = 2 * rounding * np.sqrt(len(values))
        try:
            np.linalg.cholesky(correlation + slack * np.eye(len(values)))
        except np.linalg.LinAlgError:
            continue
        return precision
    raise InputError(
        "The matrix is not a covariance: it is not positive semidefinite, having a negative "
        "eigenvalue beyond rounding. That happens when each pair uses other samples, or few "
        "digits were kept. Build it from the data with missing='mean', or clip its eigenvalues "
        "at zero."
    )
