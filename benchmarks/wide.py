"""Wide and sparse data: a million features, a large vocabulary, cells, and the choice of route."""

from dataclasses import replace

import peers
from harness import arguments, compare
from ours import planted_fit
from stores import Counts, Store

MAPS = Store((4_000, 1_000_000), (1, 1_000_000))
SERIES = Store((4_000, 1_000_000), (4_000, 1_000))
# dask-ml holds twice the data, so half a million features is its limit in 24 GB.
HALF_MAPS = Store((4_000, 500_000), (1, 500_000))
LARGE_CHUNKS = Store((4_000, 250_000), (100, 250_000))
SMALL_MAPS = Store((2_000, 200_000), (1, 200_000))
SMALL_SERIES = Store((2_000, 200_000), (2_000, 1_000))
GENES = Counts((40_000, 12_000), 1_000)
DOCUMENTS = Counts((1_000_000, 100_000), 100)
CELLS = Counts((300_000, 2_000), 140)
ROUTES = [
    Store((2_000, 8_000), (1_000, 2_000)),
    Store((40_000, 8_000), (1_000, 2_000)),
    Store((8_000, 16_000), (1_000, 2_000)),
    Store((2_000, 30_000), (1_000, 2_000)),
]


def million(store):
    return {
        "20 non-zeros": planted_fit(store, memory_limit="4GB"),
        "reading once": (peers.floor, {"path": store.path, "multiply": False}),
    }


def default_call(store):
    return {"no sparsity given": planted_fit(store, memory_limit="4GB", n_nonzero=None)}


def beside_peers(store):
    return {
        "dask-spca": planted_fit(store, memory_limit="4GB"),
        "dask-ml PCA": (peers.dask_ml_pca, {"path": store.path}),
        "xeofs EOF": (peers.xeofs_pca, {"path": store.path, "sparse": False}),
    }


def documents(store):
    return {"dask-spca": planted_fit(store, memory_limit="4GB")}


def cells(store):
    return {
        "dask-spca": planted_fit(store),
        "scanpy PCA": (peers.scanpy_sparse_pca, {"path": store.path}),
    }


def many_components(store):
    return {"dask-spca": planted_fit(store, n_components=50, n_nonzero=min(30, store.sea // 100))}


def routes(store):
    return {name: planted_fit(store, method=name) for name in ("auto", "covariance", "reduced")}


CASES = {
    "maps": (million, [MAPS]),
    "series": (million, [SERIES]),
    "default maps": (default_call, [replace(MAPS, support=50_000)]),
    "default series": (default_call, [replace(SERIES, support=50_000)]),
    # Here the leading dense components are noise, and the default has to keep half of them.
    "default noise": (default_call, [MAPS]),
    "peers": (beside_peers, [HALF_MAPS]),
    "small maps": (beside_peers, [SMALL_MAPS]),
    "small series": (beside_peers, [SMALL_SERIES]),
    "small noise": (default_call, [SMALL_MAPS]),
    "genes": (many_components, [GENES]),
    "large chunks": (beside_peers, [LARGE_CHUNKS]),
    "documents": (documents, [DOCUMENTS]),
    "cells": (cells, [CELLS]),
    "routes": (routes, ROUTES),
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for name in options.cases:
        contenders, stores = CASES[name]
        for store in stores:
            title = "{}: {:,} x {:,}".format(name, *store.shape)
            compare(title, contenders(store.toy() if options.toy else store), options)
