"""`fit`, `path`, `covariance` and `plan`: the stages wired together."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from dask_spca.errors import ConvergenceWarning, InputError
from dask_spca.fitting.analysis import (
    Request,
    Solution,
    require_directions,
    require_samples,
    solve_moments,
)
from dask_spca.fitting.planned import plan_for, read_planned
from dask_spca.fitting.preparing import Preparation, Prepared
from dask_spca.fitting.resampling.halves import solve_resampled
from dask_spca.fitting.resampling.splits import Splits
from dask_spca.fitting.routes import solve_planned
from dask_spca.inputs import open_source
from dask_spca.labels import Labels
from dask_spca.labels.weighting import weights
from dask_spca.options import (
    CovarianceOptions,
    FitOptions,
    ReadOptions,
    Resampling,
    Scaling,
    SolverOptions,
    takes,
)
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.running.run import Runner
from dask_spca.results.result import build, require_free_names
from dask_spca.streaming.covariance import Covariance, read_covariance
from dask_spca.streaming.store import is_saved_covariance
from dask_spca.table.file_storage import naming_damage


@takes(FitOptions)
def fit(data: Any, **options: Any) -> xr.Dataset:
    """Sparse principal components of `data`.

    Parameters
    ----------
    data
        A path or URL (zarr, netCDF, Parquet, .h5ad, .npy), an xarray, dask, NumPy, SciPy, pandas
        or AnnData object, or a `Covariance`, for which no data is read.
    {options}

    Returns
    -------
    xarray.Dataset
        `loadings` on the input's own grid, with each component's `n_nonzero`,
        `explained_variance` and `reconstruction_ratio`. docs/result.md lists the rest.

    Examples
    --------
    >>> data = [[1, 2, 0.1], [2, 4, 0.3], [3, 6, 0.2], [4, 8, 0.1]]
    >>> fit(data, n_components=1, n_nonzero=2).loadings.values.round(3)
    array([[0.447, 0.894, 0.   ]])
    """
    return _fit(data, FitOptions.given_to("fit", options), None)


@takes(FitOptions)
def path(data: Any, budgets: Sequence[float] | None = None, **options: Any) -> xr.Dataset:
    """One fit for each of several sparsities. They share their reading and start from each other.

    Parameters
    ----------
    data
        As for `fit`.
    budgets
        The values of `n_nonzero` to fit. No other sparsity may be given. To vary
        `max_features` instead, leave this out and give that a list.
    {options}

    Returns
    -------
    xarray.Dataset
        The results along a dimension `budget`. `result.sel(budget=...)` is an ordinary one.

    Examples
    --------
    >>> data = [[1, 2, 0.1], [2, 4, 0.3], [3, 6, 0.2], [4, 8, 0.1]]
    >>> path(data, [1, 2], n_components=1).explained_variance_ratio.values.round(2)
    array([[0.8],
           [1. ]])
    """
    asked = FitOptions.given_to("path", options)
    return _fit(data, asked, asked.only(SolverOptions).for_budgets(budgets))


@takes(CovarianceOptions)
def covariance(data: Any, **options: Any) -> Covariance:
    """The covariance of `data`, from one pass.

    Parameters
    ----------
    data
        As for `fit`.
    {options}

    Returns
    -------
    Covariance
        It can be fitted any number of times, updated, merged and saved.

    Examples
    --------
    >>> covariance([[0, 1], [2, 5]]).matrix.values
    array([[2., 4.],
           [4., 8.]])
    """
    asked = CovarianceOptions.given_to("covariance", options)
    return read_covariance(open_source(data, asked), asked)


@takes(FitOptions)
def plan(data: Any, **options: Any) -> Plan:
    """What `fit` would take with the same arguments. It reads metadata, and at most a few chunks.

    Parameters
    ----------
    data
        As for `fit`.
    {options}

    Returns
    -------
    Plan
        Its `method`, `passes`, `bytes_to_read` and `peak_memory`. Print it for a summary.

    Examples
    --------
    >>> plan([[0.0, 1.0], [2.0, 5.0]]).bytes_to_read
    32
    """
    asked = FitOptions.given_to("plan", options)
    return plan_for(Prepared.of(open_source(data, asked), asked), asked, asked.method, [asked])


def _fit(data: Any, options: FitOptions, budgets: list[SolverOptions] | None) -> xr.Dataset:
    scaling, solving = options.only(Scaling), options.only(SolverOptions)
    fits = budgets or [solving]
    with naming_damage(data):
        saved = is_saved_covariance(data, options.storage_options)
    if saved:
        data = Covariance.load(data, storage_options=options.storage_options)
    if isinstance(data, Covariance):
        _require_nothing_to_read(options)
        reading, preparation = {**ReadOptions().lasting(), **(data.reading or {})}, data.preparation
        request = _request(data.labels, preparation, scaling, fits)
        for each in fits:
            each.check(len(data.moments.means.mean))
        moments = data.moments.copy() if preparation.covariates else data.moments
        request = replace(request, samples_known=data.samples_known)
        solution = solve_moments(request, moments, data.precision, 0)
    else:
        prepared, reading = Prepared.of(open_source(data, options), options), options.lasting()
        request = _request(prepared.source.labels, prepared.preparation, scaling, fits)
        solution, preparation = _read_and_solve(prepared, request, options)
    _warn_unless_converged(solution)
    weighting = scaling.weights if isinstance(scaling.weights, str | None) else "given"
    record = {
        **reading,
        **asdict(solving),
        **vars(request.scaling),
        **vars(options.only(Resampling)),
        "weights": weighting,
        "n_components": solving.count,
    }
    sizes = None if budgets is None else [each.budget for each in fits]
    return build(solution, request.labels, preparation, record, sizes)


def _request(
    labels: Labels, preparation: Preparation, scaling: Scaling, fits: list[SolverOptions]
) -> Request:
    require_free_names(labels, regressed := bool(preparation.covariates))
    scaling = replace(scaling, center=True) if regressed else scaling  # the fit has an intercept
    return Request(labels, scaling, weights(labels, scaling.weights), fits)


def _read_and_solve(
    prepared: Prepared, request: Request, options: FitOptions
) -> tuple[Solution, Preparation]:
    table = prepared.planned_table
    require_samples(table.n_rows)
    for each in request.fits:
        each.check(table.n_columns)
    require_directions(request, table.n_rows, prepared.n_removed)

    def solved(plan: Plan, ready: Prepared, runner: Runner) -> Solution:
        if splits := Splits.of(ready.source, options):
            return solve_resampled(request, plan, ready, runner, splits, options.method)
        return solve_planned(request, plan, runner, ready.missing, ready.design)

    solving = [request.fits, request.weights, request.scaling.center, request.scaling.standardize]
    solution, ready = read_planned(prepared, options, options.method, solved, request.fits, solving)
    return replace(solution, n_passes=solution.n_passes + ready.earlier_passes), ready.preparation


def _require_nothing_to_read(options: FitOptions) -> None:
    for name, default in vars(ReadOptions()).items():
        value = getattr(options, name)
        if name != "storage_options" and not (type(value) is type(default) and value == default):
            raise InputError(
                f"{name} has no effect on a Covariance, whose data has been read. Pass it to "
                "covariance()."
            )
    if options.resamples:
        raise InputError("resamples needs the samples, but this is a Covariance. Fit the data.")
    if options.method == "reduced":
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
