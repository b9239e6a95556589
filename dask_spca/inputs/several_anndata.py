"""Joins the cells of several AnnData objects or files, matched by gene."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dask_spca._util.arrays import Index
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.inputs.columns import index_coordinates
from dask_spca.inputs.contents import Contents, Wanted
from dask_spca.inputs.from_anndata import from_anndata
from dask_spca.labels.storable import Coordinates
from dask_spca.options import ReadOptions
from dask_spca.table.stacked_storage import StackedStorage

ORIGIN = "file"  # the sample label that says where a cell comes from


def is_collection(data: Any) -> bool:
    """An AnnCollection, or a view of one."""
    return hasattr(data, "adatas") and hasattr(data, "var_names")


def for_part(wanted: Wanted) -> Wanted:
    """No part need have a column for the label that joining adds."""
    return replace(wanted, sample_labels=[name for name in wanted.sample_labels if name != ORIGIN])


def from_collection(collection: Any, options: ReadOptions, wanted: Wanted) -> Contents:
    if hasattr(collection, "reference") or collection.convert is not None:
        raise InputError(
            "A view of an AnnCollection, or one that converts its values, is read cell by cell. "
            "Pass the list of AnnData objects, or the result of its to_adata method."
        )
    parts = {
        str(i): from_anndata(adata, for_part(wanted)) for i, adata in enumerate(collection.adatas)
    }
    found = stacked(parts, options, wanted, collection.var_names)

    def coordinates(dims: Collection[str]) -> Coordinates:
        names = index_coordinates("sample", collection.obs_names) if "sample" in dims else {}
        return found.coordinates(dims) | names

    return replace(found, coordinates=coordinates)


def stacked(
    parts: Mapping[str, Contents], options: ReadOptions, wanted: Wanted, genes: Any = None
) -> Contents:
    """The genes come in the first part's order, unless they are given."""
    tables = {name: part.masks for name, part in parts.items()}
    first = next(iter(parts.values()))
    if genes is None:
        columns = _shared(_keys(tables), options, wanted)
    else:
        columns = [_positions(name, var.index, genes) for name, var in tables.items()]
    var = _merged([var.iloc[at] for var, at in zip(tables.values(), columns, strict=True)], options)
    storage = StackedStorage([part.fields[0].storage for part in parts.values()], columns)

    def coordinates(dims: Collection[str]) -> Coordinates:
        found = index_coordinates("feature", var.index) if "feature" in dims else {}
        return found | (_cells(parts) if "sample" in dims else {})

    field = replace(first.fields[0], storage=storage)
    return replace(first, fields=[field], coordinates=coordinates, masks=var)


def _keys(tables: Mapping[str, Any]) -> dict[str, pd.Index]:
    """What identifies a gene. Symbols can recur, as they do in 10x Genomics' files."""
    by_id = all("gene_ids" in var for var in tables.values()) and not all(
        var.index.is_unique for var in tables.values()
    )
    return {name: pd.Index(var["gene_ids"]) if by_id else var.index for name, var in tables.items()}


def _shared(keys: Mapping[str, pd.Index], options: ReadOptions, wanted: Wanted) -> list[Index]:
    """Where the genes that all parts have lie in each."""
    first, *others = keys.values()
    if all(first.equals(other) for other in others):
        return [np.arange(len(first))] * len(keys)
    every = first.append(others).unique()
    found = {name: _positions(name, own, every) for name, own in keys.items()}
    shared = np.logical_and.reduce([at >= 0 for at in found.values()])
    # Listed genes, and those of an earlier result, are looked for later.
    listed = len(wanted.earlier_columns) or (
        np.size(options.features) > 1 and np.asarray(options.features).dtype != bool
    )
    if not shared.any():
        raise InputError(f"{listing(keys)} have no gene in common. Name their genes in one way.")
    if not (shared.all() or listed or options.missing == "drop_features"):
        name, lacking = next((name, at < 0) for name, at in found.items() if (at < 0).any())
        raise InputError(
            f"The file or AnnData {name!r} lacks the gene(s) {listing(every[lacking])}, which "
            f"others have. Pass missing='drop_features' to use the {shared.sum():,} genes that "
            "all have."
        )
    return [at[shared] for at in found.values()]


def _positions(name: str, own: pd.Index, genes: pd.Index) -> Index:
    if own.equals(genes):
        return np.arange(len(own))
    if own.has_duplicates:
        raise InputError(
            f"The file or AnnData {name!r} has {listing(own[own.duplicated()].unique())} more than "
            "once, so its genes cannot be matched. Call var_names_make_unique on each."
        )
    return np.asarray(own.get_indexer(genes))


def _merged(tables: list[pd.DataFrame], options: ReadOptions) -> pd.DataFrame:
    """A `var` column selects genes only if all parts agree on it."""
    asked = options.features
    asked = asked[0] if isinstance(asked, list) and len(asked) == 1 else asked
    if isinstance(asked, str) and any(asked in var for var in tables):
        marks = {tuple(var[asked].astype(str)) if asked in var else None for var in tables}
        if len(marks) > 1:
            raise InputError(
                f"The var column {asked!r} is not the same in all files, so it cannot select "
                "genes. List the genes in features."
            )
    return tables[0]


def _cells(parts: Mapping[str, Contents]) -> Coordinates:
    each = [part.coordinates(["sample"]) for part in parts.values()]
    found = {}
    for name in filter(lambda name: all(name in own for own in each), each[0]):
        columns = [own[name].values for own in each]
        if len({column.dtype.kind in "biuf" for column in columns}) > 1:
            columns = [column.astype(str).astype(object) for column in columns]
        found[name] = xr.Variable("sample", np.concatenate(columns))
    lengths = [part.fields[0].storage.grid.shape[0] for part in parts.values()]
    return {
        ORIGIN: xr.Variable("sample", np.repeat(np.array(list(parts), object), lengths))
    } | found
