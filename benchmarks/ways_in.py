"""The same fit through every kind of input and every layout, and both transforms."""

import subprocess
import sys
import tempfile
import timeit
from dataclasses import replace

import formats
import peers
from harness import arguments, compare, print_table
from ours import SPARSITY, planted_fit
from stores import Counts, Store

USUAL = Store((400_000, 500), (8_192, 500))
# The command as it would be if it left the garbage collector alone.
COLLECTING = "import gc, dask_spca.cli as c; gc.disable = gc.freeze = lambda: None; c.main()"
SMALL = Store((1_000, 20), (1_000, 20), support=4)
COUNTS = Counts((200_000, 2_000), 200)
FEW_COUNTS = Counts((1_000, 200), 40, support=4)
LAYOUTS = {
    "float32": USUAL,
    "float64": replace(USUAL, dtype="float64"),
    "packed int16": replace(USUAL, dtype="int16"),
    "sharded": replace(USUAL, chunks=(512, 500), shards=(32_768, 500)),
    "chunks along features": replace(USUAL, chunks=(400_000, 10)),
    "100,000 tiny chunks": replace(USUAL, chunks=(4, 500)),
    "75% land around the same cells": replace(
        USUAL, shape=(400_000, 2_000), chunks=(2_048, 2_000), land=0.75
    ),
}


def _opened(path, kind):
    if kind in (files := formats.FILES | formats.COUNTS):
        return f"{path}/{files[kind][0]}"
    return formats.OBJECTS[kind](path)


def fit_from(path, kind, **options):
    import anndata  # noqa: F401
    import dask.dataframe  # noqa: F401 - no contender is charged for its imports
    import distributed  # noqa: F401
    import netCDF4  # noqa: F401

    from dask_spca import fit

    data = _opened(path, kind)
    return lambda: {"passes": fit(data, **SPARSITY | options).n_passes}


def estimator(path):
    import distributed  # noqa: F401

    from dask_spca import SparsePCA

    data = _opened(path, "NumPy")
    return lambda: SparsePCA(**SPARSITY).fit(data)


def command(path=None, collecting=False):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SPARSITY.items()]
    folder = tempfile.TemporaryDirectory()

    def call():
        words = ["fit", path, "-o", f"{folder.name}/result.zarr", *options] if path else ["--help"]
        start = ["-c", COLLECTING] if collecting else ["-m", "dask_spca"]
        subprocess.run([sys.executable, *start, *words], check=True)

    return call


def transform(path, kind, inverse=False):
    import dask_spca as spca

    data, result = _opened(path, kind), spca.fit(path, **SPARSITY)
    if not inverse:
        return lambda: spca.transform(result, data).compute()
    scores = spca.transform(result, data).compute()
    return lambda: spca.inverse_transform(result, scores).data.map_blocks(_corner).compute()


def _corner(block):
    return block[:1, :1].copy()


def _inputs(store):
    places = dict.fromkeys(formats.OBJECTS, store.path)
    return places | {kind: formats.saved(store.path, kind) for kind in formats.FILES}


def _counts(store):
    return {"path": store.path} | {kind: formats.saved(store.path, kind) for kind in formats.COUNTS}


def sparse_inputs(sized, options):
    places = _counts(COUNTS.toy() if options.toy else COUNTS)
    contenders = {kind: (fit_from, {"path": path, "kind": kind}) for kind, path in places.items()}
    compare("sparse input", contenders, options)


def large_inputs(sized, options):
    places, where = _inputs(sized(USUAL)), {"path": sized(USUAL).path}
    contenders = {kind: (fit_from, {"path": path, "kind": kind}) for kind, path in places.items()}
    contenders |= {
        "SparsePCA on NumPy": (estimator, where),
        "command line": (command, where),
        "command line, without gc.freeze": (command, where | {"collecting": True}),
        "command line, --help": (command, {}),
        "the anomalies alone": (formats.read_anomalies, where),
        "decoding Parquet alone": (formats.read_parquet, {"path": places["Parquet"]}),
    }
    compare("input", contenders, options)


def small_inputs(sized, options):
    """In one process, the best of many calls."""
    for title, places in (("1,000 x 20", _inputs(SMALL)), ("1,000 x 200", _counts(FEW_COUNTS))):
        rows = {}
        for kind, path in places.items():
            call = fit_from(path, kind, n_components=2, n_nonzero=4)
            seconds = min(timeit.repeat(call, number=1, repeat=5 * options.repeats))
            rows[kind] = {"milliseconds": f"{1000 * seconds:.1f}"}
        print_table(title, rows)


def layouts(sized, options):
    contenders = {name: planted_fit(sized(store)) for name, store in LAYOUTS.items()}
    for name in ("float32", "100,000 tiny chunks", "75% land around the same cells"):
        reading = {"path": sized(LAYOUTS[name]).path, "multiply": False}
        contenders[f"decoding alone: {name}"] = (peers.floor, reading)
    compare("layout", contenders, options)


def transforms(sized, options):
    where = {"path": sized(USUAL).path}
    kinds = ("path", "xr.open_zarr", "dask array", "NumPy")
    contenders = {kind: (transform, {**where, "kind": kind}) for kind in kinds}
    contenders["inverse_transform"] = (transform, {**where, "kind": "path", "inverse": True})
    contenders["decoding alone"] = (peers.floor, {**where, "multiply": False})
    compare("transform", contenders, options)


if __name__ == "__main__":
    cases = {
        case.__name__: case
        for case in (large_inputs, sparse_inputs, small_inputs, layouts, transforms)
    }
    options = arguments(__doc__, cases)
    for name in options.cases:
        cases[name](Store.toy if options.toy else lambda store: store, options)
