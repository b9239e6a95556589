"""The peak of the whole process, beside `memory_limit`, on inputs that are hard to size."""

import sys
import warnings

import numpy as np
import xarray as xr
from harness import arguments, compare
from scipy import sparse
from stores import FOLDER

LIMIT = 600 * 10**6
SPARSITY = {"n_components": 3, "n_nonzero": 10}


def counts(entries, width, seed=0):
    """A CSR matrix with so many entries in each row."""
    rng, starts = np.random.default_rng(seed), np.cumsum([0, *entries], dtype="int32")
    columns, values = np.empty(starts[-1], "int32"), np.empty(starts[-1], "float32")
    for rows in np.array_split(np.arange(len(entries)), 100):  # with few temporaries
        own, span = entries[rows], slice(starts[rows[0]], starts[rows[-1] + 1])
        step = np.repeat(width // own, own)
        place = np.arange(span.start, span.stop) - np.repeat(starts[rows], own)
        columns[span] = place * step + rng.integers(step)
        values[span] = rng.integers(1, 4, len(step)) * np.where(columns[span] < 10, 5, 1)
    return sparse.csr_array((values, columns, starts), (len(entries), width))


def write_h5ad(path, matrix):
    import anndata

    anndata.AnnData(matrix).write_h5ad(path)


def dense_rows_first(path, share):
    entries = np.repeat([4_000, 10], [int(10_000 * share), int(400_000 * share)])
    write_h5ad(path, counts(entries, 20_000))


def two_a_row(share):
    return counts(np.full(int(4_000_000 * share), 2, "int32"), 30_000)


def short_rows(path, share):
    write_h5ad(path, two_a_row(share))


def write_maps(path, share, shape, sea, first_sample=None, name="mixed_layer"):
    """Maps of which the first `sea` rows of cells are not land."""
    import dask.array as da

    shape = (max(int(shape[0] * share), 20), *shape[1:])
    values = da.random.default_rng(0).integers(0, 3, shape, chunks=(10, -1, -1)).astype("f4")
    values[:, 0, :10] += 5 * values[:, 0, :1]
    values[:, sea:] = np.nan
    if first_sample:
        values[0, first_sample:] = np.nan
    xr.DataArray(values, dims=("time", "y", "x"), name=name).to_zarr(path)


def write_parquet(path, share):
    import pandas as pd

    values = np.random.default_rng(0).standard_normal((int(1_000_000 * share), 100))
    pd.DataFrame(values).add_prefix("x").to_parquet(path, compression=None, use_dictionary=False)


def lazy_blocks(share):
    import dask
    import dask.array as da

    shape = (max(int(1_000 * share), 100), 20_000)
    block = dask.delayed(lambda seed: counts(np.full(shape[0], 3_000), shape[1], seed))
    meta = sparse.csr_array((0, 0), dtype="f4")
    return da.concatenate([da.from_delayed(block(seed), shape, meta=meta) for seed in range(24)])


def lazy_h5ad(path):
    import h5py
    from anndata.experimental import read_elem_lazy

    return read_elem_lazy(h5py.File(path)["X"])


# Each has a file, what writes it, what is passed to `fit`, and options.
CASES = {
    "dense rows first": ("uneven.h5ad", dense_rows_first, str, {}),
    "short rows": ("short.h5ad", short_rows, str, {}),
    "short rows in memory": (None, None, two_a_row, {}),
    "sparse dask blocks": (None, None, lazy_blocks, {}),
    "lazy sparse read": ("uneven.h5ad", dense_rows_first, lazy_h5ad, {}),
    "empty first sample": (
        "gaps.zarr",
        lambda *where: write_maps(*where, (2_000, 100, 200), 100, 2),
        str,
        {"missing": "drop_features"},
    ),
    "mostly land": ("land.zarr", lambda *where: write_maps(*where, (2_000, 200, 300), 6), str, {}),
    "barrier_layer": (
        "barrier.zarr",
        lambda *where: write_maps(*where, (10_000, 100, 200), 100, name="barrier_layer"),
        lambda path: xr.open_zarr(path).barrier_layer * 2,
        {},
    ),
    "Parquet": ("table.parquet", write_parquet, str, {}),
}


def within_limit(case, source):
    import dask_spca as spca

    _, _, opened, options = CASES[case]
    data, options = opened(source), SPARSITY | options | {"memory_limit": LIMIT}

    def call():
        plan, result = spca.plan(data, **options), spca.fit(data, **options)
        if case != "short rows":  # its scores come with four million names, which are a result
            spca.transform(result, data, memory_limit=LIMIT).std().compute()
        return {"planned MB": plan.peak_memory // 10**6, "route": plan.route}

    return call


def source_of(case, share):
    name, write, *_ = CASES[case]
    if name is None:
        return share
    if not (path := FOLDER / f"memory-{share}-{name}").exists():
        FOLDER.mkdir(exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            write(partial := path.with_name(f"partial-{path.name}"), share)
        partial.rename(path)
    return str(path)


if __name__ == "__main__":
    options, over = arguments(__doc__, CASES), []
    for case in options.cases:
        source = source_of(case, 0.01 if options.toy else 1)
        contender = (within_limit, {"case": case, "source": source})
        (runs,) = compare(case, {"dask-spca": contender}, options).values()
        over += [case] * (runs.peak > LIMIT)
    sys.exit(f"Over the limit of {LIMIT // 10**6} MB: {over}" if over else 0)
