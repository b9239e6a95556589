"""Hands a result over to pandas and to AnnData."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from dask_spca.errors import InputError
from dask_spca.inputs import open_source
from dask_spca.labels.alignment import positions
from dask_spca.options import ReadOptions
from dask_spca.results.result import Result
from dask_spca.results.transform import transform

# scanpy's names first, as its PCA uses them.
_UNS = {
    "variance": "explained_variance",
    "variance_ratio": "explained_variance_ratio",
    "reconstruction_ratio": "reconstruction_ratio",
    "pca_variance_ratio": "pca_variance_ratio",
    "n_nonzero": "n_nonzero",
    "component": "component",
    "reproducibility": "reproducibility",
}


def top_features(result: Any, n: int | None = None) -> pd.DataFrame:
    """The non-zero loadings, a row each: component, the feature's labels, loading.

    Within a component the largest in magnitude come first; `n` keeps that many of each. After
    `resamples` there is a column `selection_frequency` too.
    """
    if n is not None and not (isinstance(n, Integral) and n >= 1):
        raise InputError(f"n must be a whole number of at least 1, or None for all, not {n!r}.")
    fitted = Result.of(result)
    frequencies = (
        fitted.flat("selection_frequency") if "reproducibility" in fitted.dataset else None
    )
    tables = []
    for i, (number, features, values) in enumerate(fitted.ranked()):
        columns = {
            "component": number,
            **fitted.labels.columns(features[:n]),
            "loading": values[:n],
        }
        if frequencies is not None:
            columns["selection_frequency"] = frequencies[i, features[:n]]
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def annotate(adata: Any, result: Any, *, key: str = "spca", **options: Any) -> None:
    """Add `obsm["X_spca"]`, `varm["spca_loadings"]` and `uns["spca"]` to an AnnData.

    Genes are matched by name, and those that the fit left out get the loading 0. `key` replaces
    "spca" in the three names. The other options are those of `transform`.
    """
    if not hasattr(adata, "obsm"):
        raise InputError(
            f"annotate needs an AnnData first, not a {type(adata).__name__}. Call "
            "annotate(adata, result)."
        )
    fitted = Result.of(result)
    scores = transform(fitted.dataset, adata, **options).values
    # After a fit to `raw`, or a subsetting, `var` lists other genes than the result does.
    genes = open_source(pd.DataFrame(columns=adata.var_names, dtype=float), ReadOptions()).labels
    places = positions(genes, fitted.labels)
    loadings = np.nan_to_num(fitted.flat("loadings")).T
    adata.obsm[f"X_{key}"] = scores
    adata.varm[f"{key}_loadings"] = np.where(places[:, None] < 0, 0, loadings[places])
    found = fitted.dataset.variables
    adata.uns[key] = {
        name: found[ours].values.copy() for name, ours in _UNS.items() if ours in found
    }
    # AnnData's files cannot hold None.
    adata.uns[key]["params"] = {
        name: value for name, value in fitted.options.items() if value not in (None, [None])
    }
