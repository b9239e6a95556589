"""`fit`, `path`, `covariance` and `plan`: the stages wired together."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np
import xarray as xr

from .analysis import Request, Solution, require_samples, solve_by_passes, solve_moments
from .covariance_store import is_saved_covariance
from .covariances import Covariance, read_covariance
from .errors import ConvergenceWarning, InputError
from .options import ReadOptions, RunOptions, Scaling, require_choice, split_options
from .passes.planner import Method, Plan
from .reading import full_moments, plan_for, planned
from .result import build, require_free_names
from .solver import SolverOptions
from .sources import Labels, Source, open_source
from .sources.opening import opening
from .sources.weighting import weights

_FIT_OPTIONS = (ReadOptions, RunOptions, Scaling, SolverOptions)


def fit(data: Any, *, method: Method = "auto", **options: Any) -> xr.Dataset:
    """Sparse principal components of `data`, as a labelled Dataset.

    Parameters
    ----------
    data
        A path or URL (zarr, netCDF, Parquet, .h5ad, .npy), an xarray, dask, NumPy, SciPy, pandas
        or AnnData object, or a `Covariance`, for which no data is read.
    n_components : int, default 2
    n_nonzero : int, fraction, or one per component
        Non-zero loadings per component.
    l0, l1, l2 : float, or one per component
        Penalty weights, instead of `n_nonzero`.
    keep_variance : float, default 0.5 if no sparsity is given
        Use as few features as keep this share of what a dense component would add.
    center, standardize : bool, default True and False
    weights : DataArray or "coslat"
    nonnegative, disjoint : bool, default False
    variables, sample_dims, features, feature_names
        Which arrays, which of their dimensions are samples, which features, and their names.
    missing : "raise", "mean" or "drop_features"
        For gaps. Features and samples without any value are always left out.
    method : "auto", "covariance" or "reduced"
    memory_limit : bytes or a size such as "4GB", per process
    fill_value, precision, storage_options, checkpoint, progress, device
    refine, max_iter, tol, random_state
        See docs/options.md.
    """
    return _fit("fit", data, method, None, options)


def path(
    data: Any, budgets: Sequence[float], *, method: Method = "auto", **options: Any
) -> xr.Dataset:
    """One fit for each of `budgets` non-zero loadings, along a dimension `budget`.

    The fits share their reading and start from each other. The options are those of `fit`.
    """
    return _fit("path", data, method, budgets if budgets is not None else (), options)


def covariance(data: Any, **options: Any) -> Covariance:
    """The covariance of `data`, from one pass. The options are the reading ones of `fit`."""
    read, run = split_options("covariance", options, ReadOptions, RunOptions)
    return read_covariance(open_source(data, read), read, run)


def plan(data: Any, *, method: Method = "auto", **options: Any) -> Plan:
    """The route, passes, bytes and memory that `fit` would take, from metadata alone."""
    require_choice("method", method, get_args(Method))
    read, run, _, solving = split_options("plan", options, *_FIT_OPTIONS)
    return plan_for(open_source(data, read), read.missing, run, method, solving.count)


def _fit(
    caller: str, data: Any, method: Method, budgets: Any, options: dict[str, Any]
) -> xr.Dataset:
    require_choice("method", method, get_args(Method))
    read, run, scaling, solving = split_options(caller, options, *_FIT_OPTIONS)
    fits = [solving] if budgets is None else solving.for_budgets(budgets)
    with opening(data):
        saved = is_saved_covariance(data, read.storage_options)
    if saved:
        data = Covariance.load(data, storage_options=read.storage_options)
    if isinstance(data, Covariance):
        _require_nothing_to_read(options, method)
        labels, reading = data.labels, data.reading or ReadOptions().lasting()
        for each in fits:
            each.check(len(data.moments.means.mean))
        solution = solve_moments(_request(labels, scaling, fits), data.moments, data.precision, 0)
        solution = replace(solution, samples_known=data.samples_known)
    else:
        source = open_source(data, read)
        labels, reading = source.labels, read.lasting()
        solution = _read_and_solve(source, _request(labels, scaling, fits), read, run, method)
    _warn_unless_converged(solution)
    weighting = scaling.weights if isinstance(scaling.weights, str | None) else "given"
    record = {
        **reading,
        **asdict(solving),
        **vars(scaling),
        "weights": weighting,
        "n_components": solving.count,
    }
    return build(
        solution, labels, record, None if budgets is None else [each.n_nonzero for each in fits]
    )


def _request(labels: Labels, scaling: Scaling, fits: list[SolverOptions]) -> Request:
    require_free_names(labels)
    return Request(labels, scaling, weights(labels, scaling.weights), fits)


def _read_and_solve(
    source: Source, request: Request, read: ReadOptions, run: RunOptions, method: Method
) -> Solution:
    table, count = source.table, request.fits[0].count
    require_samples(table.n_rows)
    for each in request.fits:
        each.check(table.n_columns)
    if count > (most := table.n_rows - request.scaling.center):
        raise InputError(
            f"{count} components were asked for, but {table.n_rows} samples have at most {most} "
            "direction(s). Lower n_components."
        )
    question = [request.fits, request.weights, request.scaling.center, request.scaling.standardize]
    with planned(source, read.missing, run, method, count * len(request.fits), question) as (
        runner,
        chosen,
    ):
        if chosen.method == "reduced":
            return solve_by_passes(request, runner, chosen, read.missing)
        return solve_moments(
            request, full_moments(source, runner, read.missing), table.dtype.name, 1
        )


def _require_nothing_to_read(options: dict[str, Any], method: Method) -> None:
    defaults = vars(ReadOptions())
    for name, default in defaults.items():
        value = options.get(name, default)
        if name != "storage_options" and not (type(value) is type(default) and value == default):
            raise InputError(
                f"{name} has no effect on a Covariance, whose data has been read. Pass it to "
                "covariance()."
            )
    if method == "reduced":
        raise InputError(
            "method='reduced' needs the data, but this is a full Covariance. Leave out method."
        )


def _warn_unless_converged(solution: Solution) -> None:
    converged = np.all([components.converged for components in solution.components], axis=0)
    if not converged.all():
        numbers = ", ".join(str(i + 1) for i in np.flatnonzero(~converged))
        other = ", or use method='covariance'" if solution.method == "reduced" else ""
        message = (
            f"Component(s) {numbers} did not converge within the limit; the variances given are "
            f"exact for the loadings returned. Raise max_iter or tol{other}."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
