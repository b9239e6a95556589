"""Prints a result as a short table."""

import re
import shutil

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

from ..result import Model

_SHOWN_LOADINGS = 3
_NARROWEST = 100
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(value: object) -> str:
    """Users' labels may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def print_result(result: xr.Dataset) -> None:
    width = max(shutil.get_terminal_size().columns, _NARROWEST)
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    is_path = "budget" in result.dims
    model = Model.of(result.isel(budget=0) if is_path else result)
    in_use = np.count_nonzero(~np.isnan(model.flat("feature_mean")))
    samples = (
        "a given matrix"
        if np.isnan(result["n_samples"])
        else f"{int(result['n_samples']):,} samples"
    )
    passes = f"{result.attrs['n_passes']} pass" + "es" * (result.attrs["n_passes"] != 1)
    console.print(f"{in_use:,} features, {samples}; {result.attrs['method']} route, {passes}")
    console.print(_path_table(result) if is_path else _fit_table(model))
    if not result["converged"].all():
        console.print("* did not converge")


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _fit_table(model: Model) -> Table:
    result = model.dataset
    table = _table(
        "component",
        "non-zeros",
        "adjusted\nvariance",
        "share",
        "cumulative\nreconstruction",
        "cumulative\ndense PCA",
    )
    table.add_column("largest loadings", overflow="fold")
    dense = np.cumsum(result["pca_variance_ratio"].values)
    for i, loadings in enumerate(np.nan_to_num(model.flat("loadings"))):
        row = result.isel(component=i)
        largest = np.argsort(-np.abs(loadings), kind="stable")[
            : min(_SHOWN_LOADINGS, int(row["n_nonzero"]))
        ]
        table.add_row(
            f"{int(row['component'])}{'' if row['converged'] else '*'}",
            f"{int(row['n_nonzero']):,}",
            f"{float(row['explained_variance']):.4g}",
            *(
                f"{float(share):.2%}"
                for share in (
                    row["explained_variance_ratio"],
                    row["reconstruction_ratio"],
                    dense[i],
                )
            ),
            "\n".join(f"{loadings[j]:+.3f} {printable(model.labels.describe(j))}" for j in largest),
        )
    return table


def _path_table(result: xr.Dataset) -> Table:
    table = _table("budget", "non-zeros in all", "adjusted variance", "reconstruction", "dense PCA")
    for i, budget in enumerate(result["budget"].values):
        fit = result.isel(budget=i)
        shares = (
            fit["cumulative_variance_ratio"][-1],
            fit["reconstruction_ratio"][-1],
            fit["pca_variance_ratio"].sum(),
        )
        table.add_row(
            f"{budget:g}{'' if fit['converged'].all() else '*'}",
            f"{int(fit['n_nonzero'].sum()):,}",
            *(f"{float(share):.2%}" for share in shares),
        )
    return table
