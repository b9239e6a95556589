"""Prints a result as a short table."""

import shutil

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

from dask_spca._util.text import percent, printable
from dask_spca.results.result import Result, dense_cumulative

_SHOWN_LOADINGS = 3
_NARROWEST, _NARROWEST_RESAMPLED = 104, 116
_PROVED = 1e-6
_HELD_OUT = ("held_out_variance_ratio", "held_out_reconstruction_ratio")


def print_result(result: xr.Dataset) -> None:
    narrowest = _NARROWEST_RESAMPLED if "reproducibility" in result else _NARROWEST
    narrowest += 9 * ("variance_bound" in result)
    width = max(shutil.get_terminal_size().columns, narrowest)
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    is_path = "budget" in result.dims
    fitted = Result.of(result.isel(budget=0) if is_path else result)
    in_use = np.count_nonzero(~np.isnan(fitted.flat("feature_mean")))
    samples = (
        "a given matrix"
        if np.isnan(result["n_samples"])
        else f"{int(result['n_samples']):,} samples"
    )
    passes = "1 pass" if result.attrs["n_passes"] == 1 else f"{result.attrs['n_passes']} passes"
    console.print(f"{in_use:,} features, {samples}; {result.attrs['method']} route, {passes}")
    console.print(_path_table(result) if is_path else _fit_table(fitted))
    if fitted.options.get("max_features") and not is_path:
        used = np.nan_to_num(fitted.flat("loadings")).any(axis=0)
        console.print(f"{used.sum():,} features in all")
    if "variance_bound" in result:
        console.print("gap: the most that a component of that size could gain, as proved")
    if not result["converged"].all():
        console.print("* did not converge")


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _fit_table(fitted: Result) -> Table:
    result = fitted.dataset
    resampled, correlations = "reproducibility" in result, _largest_with_earlier(result)
    table = _table(
        "component",
        "non-zeros",
        "adjusted\nvariance",
        "share",
        "cumulative\nreconstruction",
        "cumulative\ndense PCA",
        "r with\nearlier",
        *["repro-\nducibility"] * resampled,
        *["gap"] * ("variance_bound" in result),
    )
    table.add_column("largest loadings", overflow="fold")
    dense = dense_cumulative(result).values
    for i, (number, features, loadings) in enumerate(fitted.ranked()):
        row = result.isel(component=i)
        shares = row["explained_variance_ratio"], row["reconstruction_ratio"], dense[i]
        largest = zip(
            loadings[:_SHOWN_LOADINGS], map(fitted.labels.describe, features), strict=False
        )
        table.add_row(
            f"{number}{'' if row['converged'] else '*'}",
            f"{len(features):,}",
            f"{float(row['explained_variance']):.4g}",
            *(percent(float(share), 2) for share in shares),
            correlations[i],
            *([f"{float(row['reproducibility']):.2f}"] if resampled else []),
            *_largest_gap(row),
            "\n".join(f"{loading:+.3f} {printable(label)}" for loading, label in largest),
        )
    return table


def _largest_gap(result: xr.Dataset) -> list[str]:
    """Rounded up, so that it is still a bound."""
    if "variance_bound" not in result:
        return []
    gap = float((result["variance_bound"] / result["explained_variance"]).max()) - 1
    return ["optimal" if gap <= _PROVED else f"{np.ceil(1e4 * gap) / 1e4:.2%}"]


def _largest_with_earlier(result: xr.Dataset) -> list[str]:
    """Each score's strongest correlation with one before it, and which that is."""
    found = []
    for number in result["component"].values:
        row = result["score_correlation"].sel(component=number)
        row = row[row["other_component"] < number]
        most = row[int(np.abs(row.values).argmax())] if row.size else None
        found.append("" if most is None else f"{float(most):+.2f} ({int(most['other_component'])})")
    return found


def _path_table(result: xr.Dataset) -> Table:
    table = _table("budget", "non-zeros in all", "adjusted variance", "reconstruction", "dense PCA")
    if resampled := "reproducibility" in result:
        for heading in (
            "held-out\nvariance",
            "held-out\nreconstruction",
            "lowest\nreproducibility",
        ):
            table.add_column(heading, justify="right", no_wrap=True)
    if "variance_bound" in result:
        table.add_column("largest\ngap", justify="right", no_wrap=True)
    for i, budget in enumerate(result["budget"].values):
        fit = result.isel(budget=i)
        shares = (
            fit["cumulative_variance_ratio"][-1],
            fit["reconstruction_ratio"][-1],
            dense_cumulative(fit)[-1],
            *(fit[name][-1] for name in _HELD_OUT if resampled),
        )
        table.add_row(
            f"{budget:g}{'' if fit['converged'].all() else '*'}",
            f"{int(fit['n_nonzero'].sum()):,}",
            *(percent(float(share), 2) for share in shares),
            *([f"{float(fit['reproducibility'].min()):.2f}"] if resampled else []),
            *_largest_gap(fit),
        )
    return table
