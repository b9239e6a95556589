"""Joins moments or passes to the solver, applying `center`, `standardize` and `weights`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca._util.machine import blas_thread_count, blas_threads
from dask_spca.errors import InputError
from dask_spca.inputs.stored_values import DEFAULT_FILLS
from dask_spca.labels import Labels
from dask_spca.options import Scaling, SolverOptions
from dask_spca.reductions import Means, Moments
from dask_spca.reductions.covariates import Effects
from dask_spca.solver import (
    Components,
    Dense,
    Operator,
    plus_outer,
    solve_beside_pca,
    solve_path,
)

_DEFAULT_FILL = DEFAULT_FILLS["float64"]
# A feature of weight 0 is scaled to this size. Its square underflows, so it has no variance and is
# never selected, yet its covariance with the scores can still be read off the products.
_NO_WEIGHT = 2.0**-600


@dataclass(frozen=True)
class Request:
    """What to solve for: one fit, or one per budget of a path."""

    labels: Labels
    scaling: Scaling
    weights: Floats  # the user's, for every feature
    fits: Sequence[SolverOptions]
    samples_known: bool = True  # not for a given matrix
    beside_pca: bool = True  # a half needs no eigenvalues to compare with


@dataclass(frozen=True)
class Features:
    """The features in use, and how they enter the analysis."""

    in_use: Index
    n_samples: int
    mean: Floats
    weight: Floats
    scale: Floats  # the weight, with a stand-in for 0
    variance: Floats  # as analysed
    uncentred: Floats | None  # v, where v v' turns the covariance into second moments
    effects: Effects | None = None  # of the covariates, in real units

    @classmethod
    def of(cls, request: Request, means: Means, in_use: Index, squares: Floats) -> "Features":
        """`means` are of all features, and `squares` are what covariates leave of those in use."""
        n_samples, mean = means.n_samples, means.mean[in_use]
        require_samples(n_samples)
        if not len(in_use):
            raise InputError(
                "Every feature has gaps, so none is left. Pass missing='mean' instead."
            )
        weight, variance = request.weights[in_use], squares.clip(0) / (n_samples - 1)
        for bad, problem in (
            (np.isnan(weight), "has data but its weight is NaN. Give it a weight"),
            (
                ~np.isfinite(variance),
                "has a variance too large to compute. Rescale it, or set fill_value",
            ),
            (
                _holds_default_fill(mean, squares, means.count[in_use]),
                f"holds {_DEFAULT_FILL}, netCDF's mark of a missing value. Set fill_value to that",
            ),
        ):
            if bad.any():
                raise InputError(
                    f"The feature {request.labels.describe(int(in_use[bad.argmax()]))} {problem}."
                )
        if request.scaling.standardize:
            weight = weight / np.sqrt(np.where(variance > 0, variance, 1))
        size = np.hypot(np.sqrt(variance), mean)
        scale = np.where(weight > 0, weight, _NO_WEIGHT / np.where(size > 0, size, 1))
        variance, uncentred = variance * weight**2, None
        if not request.scaling.center:
            uncentred = mean * scale * np.sqrt(n_samples / (n_samples - 1))
            variance += uncentred**2
        effects = Effects.of(means.covariates, in_use) if means.covariates else None
        if effects:
            require_directions(request, n_samples, effects.rank)
        return cls(in_use, n_samples, mean, weight, scale, variance, uncentred, effects)

    @property
    def scatter_scale(self) -> Floats:
        """D, where D Z'Z D is the covariance that is analysed."""
        return np.asarray(self.scale / np.sqrt(self.n_samples - 1))

    @property
    def total_variance(self) -> float:
        return float(self.variance.sum())


@dataclass(frozen=True)
class Solution:
    features: Features
    components: Sequence[Components]  # one per fit
    products: Sequence[Floats]  # S L, for each
    eigenvalues: Floats
    method: str
    n_passes: int
    samples_known: bool = True
    multiply: Callable[[Floats], Floats] | None = None  # S times other loadings; it may take a pass
    evidence: Sequence[Mapping[str, Floats]] = ()  # of `resamples`, for each fit


def require_samples(n_samples: int) -> None:
    if n_samples < 2:
        raise InputError(
            f"A covariance needs at least two samples with values, but there are {n_samples}. "
            "Check the data and sample_dims."
        )


def require_directions(request: Request, n_samples: int, n_removed: int) -> None:
    count, most = request.fits[0].count, n_samples - request.scaling.center - n_removed
    if n_removed and most < 1:
        raise InputError(
            f"regress_out has so many terms or groups that it explains all {n_samples} samples, "
            "and nothing is left. Use fewer, or more samples."
        )
    if count > most:
        after = " after regress_out" * bool(n_removed)
        raise InputError(
            f"{count} components were asked for, but {n_samples} samples have at most {most} "
            f"direction(s){after}. Lower n_components."
        )


def solve_moments(request: Request, moments: Moments, precision: str, n_passes: int) -> Solution:
    """Moments with covariates are overwritten."""
    columns = moments.columns
    moments.remove_covariates(float(np.finfo(precision).eps))
    features = Features.of(request, moments.means, columns, moments.scatter.diagonal())
    # BLAS rounds differently on more threads, so the operator shares out large products itself.
    operator = Dense(moments.scatter, features.scatter_scale, blas_thread_count())
    with blas_threads(1):
        return solve_exactly(request, features, operator, precision, "covariance", n_passes)


def solve_exactly(
    request: Request,
    features: Features,
    operator: Operator,
    precision: str,
    method: str,
    n_passes: int,
) -> Solution:
    if features.uncentred is not None:
        operator = plus_outer(operator, features.uncentred)
    eps, known = float(np.finfo(precision).eps), request.samples_known
    n_samples = features.n_samples if known else np.inf
    if request.beside_pca:
        fits, eigenvalues = solve_beside_pca(operator, list(request.fits), eps, n_samples)
    else:
        fits, eigenvalues = solve_path(operator, list(request.fits), eps, n_samples), np.zeros(0)
    products = [operator.product(fit.loadings) for fit in fits]
    return Solution(
        features,
        fits,
        products,
        eigenvalues,
        method,
        n_passes,
        samples_known=known,
        multiply=operator.product,
    )


def _holds_default_fill(mean: Floats, squares: Floats, count: Index) -> Mask:
    """It outlives its file in copies and arithmetic. Beside it, other values are as good as 0."""
    with np.errstate(all="ignore"):
        largest = mean + squares / (count * mean)
    return (squares > 0) & np.isclose(largest, _DEFAULT_FILL, rtol=1e-4)
