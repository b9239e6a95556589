"""Opens the .h5 count matrices of 10x Genomics' Cell Ranger, as scanpy reads them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dask_spca._util.extras import require
from dask_spca.errors import InputError
from dask_spca.inputs.contents import Contents, Field, Wanted
from dask_spca.inputs.from_anndata import annotated, cell_labels
from dask_spca.table.file_storage import hdf5_storage, naming_damage
from dask_spca.table.sparse_storage import CompressedStorage
from dask_spca.table.stacked_storage import StackedStorage
from dask_spca.table.storage import Storage

_ARRAYS = ("data", "indices", "indptr")
_GENES = "Gene Expression"


def matrix_groups(file: Any) -> list[str]:
    """Since Cell Ranger 3 there is one, `matrix`. Before, there was one for each genome."""
    groups = ((name, file.get(name)) for name in file)
    return [
        name
        for name, group in groups
        if hasattr(group, "keys") and all(key in group for key in (*_ARRAYS, "shape", "barcodes"))
    ]


def from_10x(path: Path, wanted: Wanted) -> Contents:
    """`variables` is a genome of an early file, or feature types such as "Antibody Capture"."""
    h5py = require("h5py", "anndata", "Reading 10x Genomics' .h5")
    with h5py.File(path, "r") as file:
        groups = matrix_groups(file)
        name, *others = groups if groups == ["matrix"] else _chosen(groups, groups, wanted)
        if others:
            raise InputError("Set variables to one genome of a 10x Genomics file.")
        group = file[name]
        n_genes, n_cells = map(int, group["shape"][...])
        # Genes by cells in compressed columns is cells by genes in compressed rows.
        arrays = [hdf5_storage(group[key]) for key in _ARRAYS]
        storage: Storage = CompressedStorage(arrays, (n_cells, n_genes), by_rows=True)
        var = _features(group)
    if "feature_types" in var:
        kinds = list(var["feature_types"].unique())
        chosen = _chosen(kinds, [_GENES] if _GENES in kinds else kinds, wanted)
        name = "X" if chosen == [_GENES] else ", ".join(chosen)
        if not (used := var["feature_types"].isin(chosen)).all():
            storage, var = StackedStorage([storage], [np.flatnonzero(used)]), var[used]

    def barcodes() -> Any:
        with naming_damage(path), h5py.File(path, "r") as file:
            return pd.DataFrame(index=_texts(file[key]))

    key = f"{groups[0] if groups == ['matrix'] else name}/barcodes"
    return annotated(Field(storage), name, var, cell_labels(barcodes, wanted))


def _chosen(names: list[str], default: list[str], wanted: Wanted) -> list[str]:
    """A result of other data, whose matrix has another name, also takes the default."""
    earlier = tuple(part for name in wanted.earlier for part in str(name).split(", "))
    known = earlier if set(earlier) <= set(names) else ()
    return Wanted(wanted.asked, known).among(names, names if wanted.asked else default)


def _features(group: Any) -> pd.DataFrame:
    if "features" not in group:
        return pd.DataFrame({"gene_ids": _texts(group["genes"])}, _texts(group["gene_names"]))
    features = group["features"]
    keys = {"gene_ids": "id", "feature_types": "feature_type"}
    columns = {name: _texts(features[key]) for name, key in keys.items()}
    return pd.DataFrame(columns, _texts(features["name"]))


def _texts(dataset: Any) -> Any:
    return dataset.asstr("utf-8")[...]
