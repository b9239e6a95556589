"""The variance that the reduced route keeps, as a share of the full route's, on real data.

The reference is the lowest of five seeds on the full route. Each set is fitted by the default
call, and on the reduced route as if it were too large to keep in memory.
"""

import argparse
import json
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import dask
import datasets
import zarr
from harness import print_table
from quality import available

import dask_spca as spca
from dask_spca.passes.planning.costs import Costs, Route

SIZES = [(5, 20), (10, 10)]  # components and non-zeros
N_CHUNKS, N_SEEDS = 64, 5
STREAMED = {"rows": Route.BY_ROWS, "columns": Route.BY_COLUMNS}


def stored(folder, name, values, layout):
    path = folder / f"{name}-{layout}.zarr"
    if not path.exists():
        n, p = values.shape
        chunks = (-(-n // N_CHUNKS), p) if layout == "rows" else (n, -(-p // N_CHUNKS))
        zarr.create_array(path, data=values.astype("float32"), chunks=chunks)
    return path


def lowest_of_seeds(covariance, asked, file):
    if not file.exists():
        fits = (spca.fit(covariance(), random_state=seed, **asked) for seed in range(N_SEEDS))
        file.write_text(json.dumps([float(fit.explained_variance.sum()) for fit in fits]))
    return min(json.loads(file.read_text()))


def shares(folder, name, values, ways):
    by_rows = stored(folder, name, values, "rows")
    covariance = cache(partial(spca.covariance, by_rows))
    for standardize, (count, size) in product((False, True), SIZES):
        asked = {"n_components": count, "n_nonzero": size, "standardize": standardize}
        title = f"{name}, {'standardised' if standardize else 'raw'}, {count} x {size}"
        reference, row = lowest_of_seeds(covariance, asked, folder / f"{title}.json"), {}
        for way in ways:
            if way == "default":
                found = spca.fit(by_rows, **asked)
            else:
                with dask.config.set(spca_costs=Costs((STREAMED[way],))):
                    found = spca.fit(stored(folder, name, values, way), method="reduced", **asked)
            share = float(found.explained_variance.sum()) / reference
            row[way] = f"{share:.2%} in {found.n_passes}, {found.method}"
        yield title, row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"any of: {', '.join(datasets.SORTED)}")
    parser.add_argument("--toy", action="store_true", help="tiny data, to see that it runs")
    parser.add_argument("--ways", nargs="*", default=["default", *STREAMED])
    parser.add_argument("--folder", type=Path, help="keeps the stores and the references")
    options = parser.parse_args()
    loaders = {name: datasets.SORTED[name] for name in options.sets or datasets.SORTED}
    if options.toy:
        loaders = {"toy": partial(datasets.planted, 200, 300)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        rows = {}
        for name, values in available(loaders):
            rows.update(shares(folder, name, values, options.ways))
    print_table("share of the full route, and passes", rows)
