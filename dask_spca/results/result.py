"""The result Dataset: its schema, how it is built, and how it is read back."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from dask_spca._util.arrays import Array, Floats, Index
from dask_spca._util.extras import require
from dask_spca._util.files import as_place, existing, require_known_format
from dask_spca._util.text import listing
from dask_spca._util.version import __version__
from dask_spca.errors import InputError
from dask_spca.fitting.analysis import Solution
from dask_spca.fitting.preparing import Preparation
from dask_spca.inputs.from_zarr import open_node
from dask_spca.labels import Labels
from dask_spca.labels.covariates import Covariates
from dask_spca.labels.labels import FeatureGrid
from dask_spca.solver import Components, explain
from dask_spca.table.file_storage import naming_damage

FORMAT_VERSION = 2  # only for results of prepared data, which release 1 would transform raw


@dataclass(frozen=True)
class Entry:
    dims: tuple[str, ...]
    long_name: str
    per_feature: bool = False
    unit_power: int | None = 0  # of the data's units; None for those of the analysed values
    signed: bool = False  # whether it changes sign with a component, as `flip` needs to know


_BY_COMPONENT = ("component",)
_IN_EVERY_RESULT = {
    "loadings": Entry(_BY_COMPONENT, "loading", per_feature=True, signed=True),
    "regression": Entry(
        _BY_COMPONENT, "covariance with the standardised score", True, 1, signed=True
    ),
    "feature_mean": Entry((), "mean", True, 1),
    "weight": Entry((), "weight", True, None),
    "score_variance": Entry(_BY_COMPONENT, "variance of the score", unit_power=2),
    "score_correlation": Entry(
        ("component", "other_component"), "correlation of the scores", signed=True
    ),
    "n_nonzero": Entry(_BY_COMPONENT, "non-zero loadings"),
    "sparsity": Entry(_BY_COMPONENT, "share of zero loadings"),
    "explained_variance": Entry(_BY_COMPONENT, "adjusted variance", unit_power=2),
    "explained_variance_ratio": Entry(_BY_COMPONENT, "share of variance, adjusted"),
    "cumulative_variance_ratio": Entry(_BY_COMPONENT, "cumulative share of variance, adjusted"),
    "reconstruction_ratio": Entry(_BY_COMPONENT, "cumulative share of variance reconstructed"),
    "pca_variance_ratio": Entry(_BY_COMPONENT, "share of variance in dense PCA"),
    "converged": Entry(_BY_COMPONENT, "whether the solver converged"),
    "n_iter": Entry(_BY_COMPONENT, "iterations"),
    "total_variance": Entry((), "total variance", unit_power=2),
    "n_samples": Entry((), "samples"),
}
# A later variable goes here, since saved results lack it.
_IN_SOME_RESULTS = {
    "clip_low": Entry((), "lowest value after clipping", True, 1),
    "clip_high": Entry((), "highest value after clipping", True, 1),
    "covariate_effect": Entry(("covariate",), "effect of the covariate", True, None),
    "covariate_mean": Entry(("covariate",), "mean of the covariate", unit_power=None),
    "variance_bound": Entry(_BY_COMPONENT, "proved limit of the adjusted variance", unit_power=2),
    "selection_frequency": Entry(_BY_COMPONENT, "share of half fits that select it", True),
    "reproducibility": Entry(_BY_COMPONENT, "median cosine between the halves' loadings"),
    "held_out_variance_ratio": Entry(_BY_COMPONENT, "cumulative share of variance, held out"),
    "held_out_reconstruction_ratio": Entry(
        _BY_COMPONENT, "cumulative share of variance reconstructed, held out"
    ),
}
_GIVEN_BY = {
    "clip": ("clip_low", "clip_high"),
    "regress_out": ("covariate_effect", "covariate_mean"),
}
SCHEMA = _IN_EVERY_RESULT | _IN_SOME_RESULTS
_RESERVED = {*SCHEMA, "component", "other_component", "budget", "loading"}


def require_free_names(labels: Labels, regressed: bool = False) -> None:
    used = {*labels.coords, *(dim for grid in labels.grids for dim in grid.dims)}
    for name in sorted(used & (_RESERVED | {"covariate"} if regressed else _RESERVED)):
        raise InputError(
            f"The result uses the name {name!r} itself. Rename that dimension or coordinate of "
            "the input."
        )


def build(
    solution: Solution,
    labels: Labels,
    preparation: Preparation,
    options: Mapping[str, Any],
    budgets: Sequence[Any] | None,
) -> xr.Dataset:
    """One fit, or with `budgets` a path of fits."""
    features = solution.features
    fits = [
        _fit_values(solution, *fit)
        for fit in zip(solution.components, solution.products, strict=True)
    ]
    for fit, evidence in zip(fits, solution.evidence, strict=False):
        fit |= evidence
    common: dict[str, Any] = {
        "feature_mean": features.mean,
        "weight": features.weight,
        "pca_variance_ratio": solution.eigenvalues / features.total_variance,
        "total_variance": features.total_variance,
        "n_samples": features.n_samples if solution.samples_known else np.nan,
    }
    if preparation.bounds is not None:
        common["clip_low"], common["clip_high"] = preparation.bounds[:, features.in_use]
    covariates = preparation.covariates
    if effects := features.effects:
        common["covariate_mean"] = effects.mean
        common["covariate_effect"] = covariates.about_their_mean(effects.coefficients, effects.mean)
    variables = {}
    for name, entry in SCHEMA.items():
        if name not in common and name not in fits[0]:  # only some options give it
            continue
        dims, values = entry.dims, common[name] if name in common else fits[0][name]
        if budgets is not None and name not in common:
            dims, values = ("budget", *dims), np.stack([fit[name] for fit in fits])
        if not entry.per_feature:
            variables[name] = xr.Variable(
                dims, values, _attributes(entry, analysed_units(labels, options))
            )
            continue
        whole = np.full((*np.shape(values)[:-1], labels.size), np.nan)
        whole[..., features.in_use] = values
        for grid, (key, variable) in zip(
            labels.grids, labels.variables(name, whole, dims).items(), strict=True
        ):
            variable.attrs = _attributes(entry, grid.attrs.get("units"), grid)
            variables[key] = variable
    numbers = np.arange(1, len(solution.eigenvalues) + 1)
    coords: dict[str, Any] = {
        dim: (dim, numbers, {"long_name": "component"}) for dim in ("component", "other_component")
    }
    if budgets is not None:
        counted = "features" if options["max_features"] else "non-zero loadings"
        coords["budget"] = ("budget", list(budgets), {"long_name": f"{counted} allowed"})
    attrs = {
        "format_version": FORMAT_VERSION if preparation or options.get("preprocess") else 1,
        "dask_spca_version": __version__,
        "method": solution.method,
        "n_passes": solution.n_passes,
        "options": json.dumps({**options, "variables": labels.names}),
    }
    if covariates:
        coords["covariate"] = ("covariate", np.array(covariates.names, object))
        attrs["covariates"] = json.dumps(covariates.record())
    return xr.Dataset(variables, coords | {k: v.copy() for k, v in labels.coords.items()}, attrs)


def _fit_values(solution: Solution, components: Components, product: Floats) -> dict[str, Array]:
    loadings, total = components.loadings, solution.features.total_variance
    explained = explain(loadings, product, total)
    deviation = np.sqrt(explained.score_covariance.diagonal())
    n_nonzero = np.count_nonzero(loadings, axis=0)
    bound = components.variance_bound
    return {
        **({} if bound is None else {"variance_bound": bound}),
        "loadings": loadings.T + 0.0,  # no negative zeros
        "regression": product.T / solution.features.scale / deviation[:, None],
        "score_variance": deviation**2,
        "score_correlation": explained.score_covariance / np.outer(deviation, deviation),
        "n_nonzero": n_nonzero,
        "sparsity": 1 - n_nonzero / len(loadings),
        "explained_variance": explained.adjusted,
        "explained_variance_ratio": explained.adjusted / total,
        "cumulative_variance_ratio": np.cumsum(explained.adjusted) / total,
        "reconstruction_ratio": explained.reconstruction_ratio,
        "converged": np.asarray(components.converged, bool),
        "n_iter": np.asarray(components.n_iter),
    }


def analysed_units(labels: Labels, options: Mapping[str, Any]) -> str | None:
    """The units of scores, where the variables have the same."""
    units = {grid.attrs.get("units") for grid in labels.grids}
    pure = options["standardize"] or options.get("preprocess")
    return "1" if pure else units.pop() if len(units) == 1 else None


def _attributes(entry: Entry, units: str | None, grid: FeatureGrid | None = None) -> dict[str, str]:
    subject = grid and grid.attrs.get("long_name", grid.name)
    attrs = {"long_name": f"{subject}: {entry.long_name}" if subject else entry.long_name}
    if entry.unit_power == 0:
        attrs["units"] = "1"
    elif entry.unit_power and units:
        attrs["units"] = units if entry.unit_power == 1 or units == "1" else f"({units})^2"
    return attrs


@dataclass(frozen=True)
class Result:
    """A result read back, for anything that uses its loadings."""

    dataset: xr.Dataset  # always with a component dimension
    labels: Labels
    options: dict[str, Any]

    @classmethod
    def of(cls, result: Any) -> "Result":
        result = open_result(result)
        if "budget" in result.dims:
            raise InputError(
                "This result is a path of several fits. Choose one with result.sel(budget=...), "
                "or with --budget."
            )
        if "component" not in result.dims:
            stems = {stem for stem, entry in SCHEMA.items() if "component" in entry.dims}
            by_component = [name for name in result.data_vars if _stem(str(name)) in stems]
            result = result.drop_vars("component").assign(
                result[by_component].expand_dims("component")
            )
        options = json.loads(result.attrs["options"])
        present = {_stem(str(name)) for name in result.data_vars}
        needed = [
            *_IN_EVERY_RESULT,
            *(n for k, v in _GIVEN_BY.items() if options.get(k) for n in v),
        ]
        if lacking := [name for name in needed if name not in present]:
            raise InputError(f"The result lacks {listing(lacking)}. Keep all of its variables.")
        fitted = cls(result, Labels.of(result, "feature_mean", options["variables"]), options)
        if not (names := fitted.covariates.names):
            return fitted
        if "covariate" not in result.dims or not np.isin(names, result["covariate"]).all():
            raise InputError("The result lacks some of its covariates. Keep all of them.")
        return replace(fitted, dataset=result.sel(covariate=names))  # it may have been sorted

    def flat(self, name: str) -> Floats:
        """A per-feature variable, with one last axis over all features."""
        return self.labels.flat(self.dataset, name, SCHEMA[name].dims)

    @property
    def bounds(self) -> Floats | None:
        """Of `clip`."""
        if self.options.get("clip") is None:
            return None
        return np.array([self.flat("clip_low"), self.flat("clip_high")])

    @property
    def covariates(self) -> Covariates:
        return Covariates.of(json.loads(self.dataset.attrs.get("covariates", "[]")))

    def ranked(self) -> Iterator[tuple[int, Index, Floats]]:
        """Each component's number, its features and their non-zero loadings, largest first."""
        numbers, rows = self.dataset["component"].values, np.nan_to_num(self.flat("loadings"))
        for number, loadings in zip(numbers, rows, strict=True):
            features = np.flatnonzero(loadings)
            # Rounding must not decide between loadings that tie.
            features = features[np.argsort(-np.abs(loadings[features]).round(9), kind="stable")]
            yield int(number), features, loadings[features]


def entry_of(name: str) -> Entry | None:
    """None for a variable that the user has added."""
    return SCHEMA.get(_stem(name))


def dense_cumulative(result: xr.Dataset) -> xr.DataArray:
    """What dense PCA explains up to each component; NaN where earlier ones were selected away."""
    whole = np.cumprod(result["component"] == np.arange(1, result.sizes["component"] + 1))
    return result["pca_variance_ratio"].cumsum("component").where(whole)


def _stem(name: str) -> str:
    """`loadings` for `loadings_sst`."""
    stems = (stem for stem, entry in SCHEMA.items() if entry.per_feature and name.startswith(stem))
    return next(stems, name)


def open_result(result: Any) -> xr.Dataset:
    """A result that is given as a Dataset or as the path of a saved one."""
    if not isinstance(path := as_place(result), Path):
        _require_result(result.attrs if isinstance(result, xr.Dataset) else {})
        return cast(xr.Dataset, result)
    # The attributes come first: a large input is easily given here by mistake.
    with naming_damage(existing(path)):
        if path.is_dir():
            _require_result(open_node(path).attrs)
            return xr.load_dataset(path, engine="zarr", consolidated=False)
        require("netCDF4", "netcdf", "Reading netCDF")
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as raw:
            _require_result(raw.attrs)
        return xr.load_dataset(path, engine="netcdf4")


def _require_result(attrs: Mapping[Any, Any]) -> None:
    if not {"format_version", "options"} <= attrs.keys():
        raise InputError(
            "That is not a result of dask-spca. Pass the Dataset from fit, or the local path "
            "where it was saved, before the data."
        )
    require_known_format(attrs["format_version"], FORMAT_VERSION, "The result")
