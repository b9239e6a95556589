"""A fit from CSV, beside the same fit from zarr and DuckDB's own parsing of the file."""

import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from harness import arguments, compare, print_table
from ours import SPARSITY
from stores import Store

TALL = Store((600_000, 100), (32_768, 100), dtype="float64")
WIDE = Store((20_000, 2_000), (2_048, 2_000), dtype="float64")
SMALL = Store((1_000, 20), (1_000, 20), dtype="float64", support=4)


def as_csv(store):
    """With a date for each row, and five decimals."""
    import pyarrow.csv

    if not (file := Path(f"{store.path}.csv")).exists():
        values = zarr.open_array(f"{store.path}/X", mode="r")[:].round(5)
        dates = pd.date_range("2000", periods=len(values), freq="h", unit="s")
        columns = {f"x{i}": np.ascontiguousarray(x) for i, x in enumerate(values.T)}
        pyarrow.csv.write_csv(pyarrow.table({"date": dates, **columns}), f"{file}.partial")
        Path(f"{file}.partial").rename(file)
    return str(file)


def fit(path, **options):
    import dask.array  # noqa: F401 - no contender is charged for its imports
    import duckdb  # noqa: F401
    import pyarrow.compute  # noqa: F401

    from dask_spca import fit
    from dask_spca.inputs import from_csv

    def call():
        from_csv._latest.clear()  # or a second call would not parse
        fit(path, **SPARSITY | options)

    return call


def parse(path, typed=False):
    """With `typed`, DuckDB is spared its look at the dialect and the types."""
    import pyarrow  # noqa: F401

    from dask_spca.inputs.delimited.text_file import call, connection

    types = {"date": "TIMESTAMP"} | dict.fromkeys(pd.read_csv(path, nrows=0).columns[1:], "DOUBLE")
    known = {"auto_detect": False, "header": True, "columns": types} if typed else {}
    query = f"FROM {call('read_csv', Path(path), **known)}"
    return lambda: sum(map(len, connection().sql(query).to_arrow_reader(2**20 // len(types))))


def contenders(store, **options):
    return {
        "zarr": (fit, {"path": store.path, **options}),
        "CSV": (fit, {"path": as_csv(store), **options}),
        "DuckDB alone": (parse, {"path": as_csv(store)}),
        "DuckDB alone, told the types": (parse, {"path": as_csv(store), "typed": True}),
    }


def small(options):
    """In one process, the best of many calls."""
    rows = {}
    for name, (make, keywords) in contenders(SMALL, n_components=2, n_nonzero=4).items():
        seconds = min(timeit.repeat(make(**keywords), number=1, repeat=5 * options.repeats))
        rows[name] = {"milliseconds": f"{1000 * seconds:.1f}"}
    print_table("1,000 x 20", rows)


if __name__ == "__main__":
    stores = {"tall": TALL, "wide": WIDE}
    options = arguments(__doc__, [*stores, "small"])
    for name in options.cases:
        if name == "small":
            small(options)
        else:
            compare(name, contenders(stores[name].toy() if options.toy else stores[name]), options)
