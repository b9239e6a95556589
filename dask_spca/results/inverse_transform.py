"""`inverse_transform`: lazy data from scores."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Floats, Index
from dask_spca._util.files import as_place
from dask_spca._util.machine import blas_threads
from dask_spca.errors import InputError
from dask_spca.labels.samples import Samples
from dask_spca.reductions.covariates import Design
from dask_spca.results.result import Result
from dask_spca.table import Grid

_BLOCK_BYTES = 2**25


def inverse_transform(result: Any, scores: Any) -> xr.DataArray | xr.Dataset:
    """The best linear reconstruction of the data from the scores of any of the components.

    It is lazy and lies on the input's own grid; with several variables it is a Dataset. The
    effects of `regress_out` are added back, and the units stay those after `preprocess`.
    """
    fitted = Result.of(result)
    scores = _labelled_scores(scores, fitted)
    rows = fitted.dataset.indexes["component"].get_indexer(scores["component"].values)
    chosen = fitted.dataset.isel(component=rows).sel(other_component=scores["component"].values)
    correlation = chosen["score_correlation"].transpose("component", ...).values
    regression = fitted.flat("regression")[rows]
    unmixing = (
        np.linalg.pinv(correlation, hermitian=True)
        / np.sqrt(chosen["score_variance"].values)[:, None]
    )
    patterns = unmixing @ regression
    mean = fitted.flat("feature_mean") * fitted.options["center"]
    coords = {k: v.variable for k, v in scores.coords.items() if "component" not in v.dims}
    lazy = _in_small_blocks(scores, fitted.labels.size)
    if fitted.covariates:
        effects = fitted.flat("covariate_effect")
        patterns = np.vstack([patterns, effects])
        mean = mean - fitted.dataset["covariate_mean"].values @ effects
        lazy = _beside_design(
            lazy, Samples(tuple(map(str, scores.dims[:-1])), scores.shape[:-1], coords.copy), fitted
        )
    arrays = {}
    for grid, span in fitted.labels.spans():
        # The mean rides along as one more pattern, which spares a sweep over the output.
        pattern = np.vstack([patterns[:, span], mean[span]])
        values = lazy.map_blocks(
            _reconstruct,
            pattern,
            grid.shape,
            dtype=float,
            meta=np.empty((0,) * (lazy.ndim - 1 + len(grid.dims))),
            chunks=(*lazy.chunks[:-1], *((size,) for size in grid.shape)),
            drop_axis=[] if grid.dims else [lazy.ndim - 1],
            new_axis=list(range(lazy.ndim, lazy.ndim + len(grid.dims) - 1)) or None,
        )
        attrs = {"long_name": "reconstruction"} | {
            k: v for k, v in grid.attrs.items() if k == "units"
        }
        own = {k: v for k, v in fitted.labels.coords.items() if set(v.dims) <= set(grid.dims)}
        arrays[grid.name] = xr.DataArray(
            values, coords | own, (*scores.dims[:-1], *grid.dims), grid.name, attrs
        )
    return xr.Dataset(arrays) if len(arrays) > 1 else arrays[fitted.labels.names[0]]


def _labelled_scores(scores: Any, fitted: Result) -> xr.DataArray:
    """Scores with a last dimension `component`, whose labels the result has."""
    components = fitted.dataset["component"].values
    if as_place(scores) or (isinstance(scores, xr.Dataset) and "scores" not in scores):
        raise InputError("Pass the scores themselves; for saved ones, xarray.open_dataarray(path).")
    if isinstance(scores, xr.Dataset):
        scores = scores["scores"]
    if isinstance(scores, pd.DataFrame) and set(scores.columns) <= set(components):
        scores = xr.DataArray(scores, dims=(scores.index.name or "sample", "component"))
    if not isinstance(scores, xr.DataArray):
        scores = scores if hasattr(scores, "dask") else np.asarray(scores, float)
        names = ["sample"] if scores.ndim == 2 else [f"sample_{i}" for i in range(scores.ndim - 1)]
        scores = xr.DataArray(scores, dims=(*names, "component"))
    if "score_deviation" in scores.coords:  # from unit_variance
        scores = (scores * scores["score_deviation"]).drop_vars("score_deviation")
    if "component" in scores.coords and "component" not in scores.dims:
        scores = scores.expand_dims("component")
    if "component" not in scores.coords:
        if scores.sizes.get("component") != len(components):
            raise InputError(
                f"The scores need a dimension 'component' of length {len(components)}, or labels "
                "for it, as transform gives them."
            )
        scores = scores.assign_coords(component=components)
    if unknown := sorted(set(scores["component"].values.tolist()) - set(components.tolist())):
        raise InputError(
            f"The result has no component {unknown[0]}. Select the same components in the scores."
        )
    return xr.DataArray(scores.transpose(..., "component"))


def _in_small_blocks(scores: xr.DataArray, n_features: int) -> Any:
    """The scores as a dask array, in blocks whose reconstruction is of a modest size."""
    import dask.array

    lazy = dask.array.asarray(scores.data)
    grid = Grid.of(lazy.shape[:-1], lazy.chunks[:-1]).cut(max(1, _BLOCK_BYTES // (8 * n_features)))
    return lazy.rechunk((*grid.sizes, -1))


def _beside_design(scores: Any, samples: Samples, fitted: Result) -> Any:
    """The covariates as further scores. Many groups are spelt out only a block at a time."""
    import dask.array

    try:
        design = fitted.covariates.design(samples, np.arange(math.prod(samples.shape)))
    except InputError as error:
        raise InputError(
            f"The scores need the labels that transform gives them, for regress_out. {error}"
        ) from None
    chunks = (*scores.chunks[:-1], -1)
    positions, values = (
        dask.array.from_array(array.reshape(*samples.shape, array.shape[1]), chunks)
        for array in (design.positions, design.values)
    )
    width = scores.shape[-1] + design.size
    return scores.map_blocks(
        _joined,
        positions,
        values,
        design.size,
        dtype=float,
        chunks=(*scores.chunks[:-1], (width,)),
        meta=np.empty((0,) * scores.ndim),
    )


def _joined(scores: Floats, positions: Index, values: Floats, size: int) -> Floats:
    entries = positions.shape[-1]
    design = Design(positions.reshape(-1, entries), values.reshape(-1, entries), size).dense()
    return np.concatenate([scores, design.reshape(*scores.shape[:-1], size)], axis=-1)


def _reconstruct(scores: Floats, patterns: Floats, shape: tuple[int, ...]) -> Floats:
    rows = scores.reshape(-1, scores.shape[-1])
    with blas_threads(1):
        values: Floats = np.column_stack([rows, np.ones(len(rows))]) @ patterns
    return values.reshape(scores.shape[:-1] + shape)
