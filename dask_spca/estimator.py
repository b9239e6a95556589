"""`SparsePCA`: `fit` and `transform` as a scikit-learn transformer."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
import zarr
from dask.base import compute, is_dask_collection
from zarr.abc.store import Store

from dask_spca import api
from dask_spca._util.arrays import Floats
from dask_spca._util.extras import require
from dask_spca._util.files import as_place
from dask_spca.errors import InputError
from dask_spca.inputs.from_frames import is_frame
from dask_spca.inputs.several import is_several
from dask_spca.labels import Labels
from dask_spca.options import (
    CovarianceOptions,
    FitOptions,
    Method,
    Options,
    Resampling,
    Scaling,
    SolverOptions,
)
from dask_spca.results.inverse_transform import inverse_transform
from dask_spca.results.result import Result
from dask_spca.results.transform import transform
from dask_spca.solver import explain
from dask_spca.streaming.covariance import Covariance

require("sklearn", "sklearn", "SparsePCA")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

# A wider covariance would make every pickled model large.
_WIDEST_KEPT = 2048


@dataclass(eq=False, repr=False)
class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Sparse PCA of anything that `dask_spca.fit` reads, with the same options.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit loadings; 0 for features that were left out. Grids are flattened.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Adjusted for the correlation between scores, so they may be added up.
    scale_ : ndarray of shape (n_features,)
        From `standardize` and `weights`: the scores are `(X - mean_) / scale_ @ components_.T`.
    mean_, n_components_, n_iter_, n_features_in_, feature_names_in_
        As in scikit-learn's PCA.
    result_ : xarray.Dataset
        The labelled result, as `dask_spca.fit` returns it.
    """

    n_components: int | None = None
    _: KW_ONLY
    objective: str = "variance"
    n_nonzero: Any = None
    max_features: int | None = None
    l0: Any = None
    l1: Any = None
    l2: Any = None
    keep_variance: Any = None
    center: bool = True
    standardize: bool = False
    weights: Any = None
    nonnegative: bool = False
    disjoint: bool = False
    refine: bool = True
    certify: bool = False
    max_iter: int = SolverOptions.max_iter
    tol: float = SolverOptions.tol
    random_state: Any = 0
    method: Method = "auto"
    resamples: int | None = None
    resample_by: str | None = None
    variables: Any = None
    sample_dims: Any = None
    features: Any = None
    samples: Any = None
    preprocess: str | None = None
    highly_variable: int | None = None
    clip: float | None = None
    regress_out: Any = None
    feature_names: Any = None
    sample_labels: Any = None
    exclude: Any = None
    missing: str = "raise"
    fill_value: Any = "auto"
    precision: str = "auto"
    storage_options: Any = None
    csv_options: Any = None
    memory_limit: Any = None
    progress: bool | None = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of `X`: data of any kind, or a `Covariance`."""
        data = self._checked(X, reset=True, least_samples=2)
        reading, solving = self._options(CovarianceOptions), self._solving_options()
        if not isinstance(data, Covariance) and self._keeps_covariance(data, reading | solving):
            data = api.covariance(data, **reading)
        kept = data if isinstance(data, Covariance) else None
        self.result_ = api.fit(data, method=self.method, **solving, **({} if kept else reading))
        self._covariance = kept
        return self._named_by(self._fitted.labels)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add samples, exactly. The components are solved for when they are next needed."""
        first, solving = not self.__sklearn_is_fitted__(), self._solving_options()
        FitOptions(**solving)  # a bad option should fail now, not when it is first needed
        if self.resamples:
            raise InputError("resamples needs all the samples at once. Use fit, or leave it out.")
        data, reading = self._checked(X, reset=first), self._options(CovarianceOptions)
        if first:
            self._covariance = api.covariance(data, **reading)
        elif self._covariance is None:
            raise InputError(
                "partial_fit adds to a covariance, and fit kept none of this wide data. Set "
                "method='covariance', or use partial_fit from the first batch."
            )
        else:
            del reading["features"]  # fixed by the first batch
            self._covariance = self._covariance.update(data, **reading)
        self._unsolved = solving
        self.__dict__.pop("result_", None)
        return self._named_by(self._covariance.labels)

    def transform(self, X: Any) -> Any:
        """The scores: a lazy DataArray for xarray input, a dask array for dask, else NumPy."""
        scores = self._scores(X)
        if isinstance(X, xr.DataArray | xr.Dataset):
            return scores
        return scores.data if is_dask_collection(X) else scores.values

    def inverse_transform(self, X: Any) -> Any:
        """The best linear reconstruction from scores, of the same kind of array as they are."""
        data = inverse_transform(self.result_, X)
        if isinstance(X, xr.DataArray) or isinstance(data, xr.Dataset):
            return data
        return data.data if is_dask_collection(X) else data.values

    def score(self, X: Any, y: Any = None) -> float:
        """The adjusted variance of the scores of `X`, as a share of the fitted data's variance.

        On the fitted data this is the sum of `explained_variance_ratio_`.
        """
        scores = self._scores(X).data.reshape(-1, self.n_components_)
        known = np.nan_to_num(scores)
        squares, count = compute(known.T @ known, (~np.isnan(scores[:, 0])).sum())
        total = float(self.result_["total_variance"])
        total *= np.nan_to_num(1 - 1 / float(self.result_["n_samples"]), nan=1)
        return float(explain(np.eye(len(squares)), squares / count, total).adjusted.sum() / total)

    @cached_property
    def result_(self) -> xr.Dataset:
        check_is_fitted(self)
        return api.fit(self._covariance, **self._unsolved)

    @property
    def components_(self) -> Floats:
        return np.nan_to_num(self._fitted.flat("loadings"))

    @property
    def mean_(self) -> Floats:
        return self._fitted.flat("feature_mean")

    @property
    def scale_(self) -> Floats:
        with np.errstate(divide="ignore"):  # a weight of 0 is an infinite scale
            return 1 / np.nan_to_num(self._fitted.flat("weight"), nan=1)

    @property
    def explained_variance_(self) -> Floats:
        return self.result_["explained_variance"].values

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self.result_["explained_variance_ratio"].values

    @property
    def n_components_(self) -> int:
        return self.result_.sizes["component"]

    @property
    def n_iter_(self) -> int:
        return int(self.result_["n_iter"].max())

    _n_features_out = n_components_

    @property
    def _fitted(self) -> Result:
        return Result.of(self.result_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_covariance")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags

    def _options(self, *groups: type[Options]) -> dict[str, Any]:
        names = {option.name for group in groups for option in group.declared()}
        return {name: value for name, value in self.get_params(deep=False).items() if name in names}

    def _solving_options(self) -> dict[str, Any]:
        options = self._options(Resampling, Scaling, SolverOptions)
        if isinstance(self.random_state, np.random.RandomState):
            options["random_state"] = self.random_state.randint(2**31 - 1)
        return options

    def _keeps_covariance(self, data: Any, options: dict[str, Any]) -> bool:
        if self.resamples:  # the halves need the data
            return False
        plan = api.plan(data, method=self.method, **options)
        narrow = plan.method == "covariance" and plan.shape[1] <= _WIDEST_KEPT
        return narrow or self.method == "covariance"

    def _checked(self, X: Any, reset: bool, least_samples: int = 1, finite: bool = False) -> Any:
        """Plain arrays get scikit-learn's checks, which would load or unlabel anything else."""
        labelled = xr.DataArray | xr.Dataset | xr.DataTree | Covariance
        special = (zarr.Array, zarr.Group, Store, np.ma.MaskedArray)
        if isinstance(X, (labelled, *special)) or is_dask_collection(X) or hasattr(X, "obs_names"):
            return X
        if (
            is_frame(X)
            or is_several(X)
            or as_place(X[0] if isinstance(X, list | tuple) and X else X)
        ):
            return X
        array = check_array(
            X,
            accept_sparse="csr",
            allow_nd=True,
            ensure_all_finite=finite,
            ensure_min_samples=least_samples,
            ensure_min_features=2 if reset and self.n_components != 1 else 1,
            estimator=self,
        )
        if array.ndim == 2 and not reset and self.sample_dims is None:
            validate_data(self, array, reset=False, skip_check_array=True)
        return array

    def _named_by(self, labels: Labels) -> Self:
        self.n_features_in_ = labels.size
        columns = list(labels.columns(np.arange(labels.size)).values())
        self.__dict__.pop("feature_names_in_", None)
        if len(columns) == 1 and self.feature_names is None and columns[0].dtype == object:
            self.feature_names_in_ = columns[0]
        return self

    def _scores(self, X: Any) -> xr.DataArray:
        # Gaps in features without a loading do no harm, but scikit-learn's users expect an error.
        finite = not np.isnan(self.mean_).any() and self.missing == "raise"
        data = self._checked(X, reset=False, finite=finite)
        options = {"storage_options": self.storage_options, "memory_limit": self.memory_limit}
        return transform(self.result_, data, **options)
