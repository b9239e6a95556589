"""Whole jobs from raw stores beside their peers, and what each step adds to a fit."""

import ours
import peers
from harness import arguments, compare
from raw_stores import DailyMaps, RawCells

MAPS, CELLS, FEWER_CELLS = (
    DailyMaps(7_305, (89, 180)),
    RawCells((400_000, 12_000)),
    RawCells((40_000, 12_000)),
)
ANOMALIES = {"regress_out": ["season", "trend"]}


def climate(store):
    return {
        "fit, 400MB": ours.planted_fit(store, memory_limit="400MB", **ANOMALIES),
        "xarray and xeofs": (peers.anomalies_and_eof, {"path": store.path}),
    }


def cells(store):
    sizes = {
        "path": store.path,
        "n_genes": min(2000, store.shape[1] // 2),
        "count": store.programmes,
    }
    planted = sizes | {"supports": store.supports.tolist()}
    return {
        "fit and transform": (ours.programmes, planted),
        "not standardised, either sign": (ours.programmes, planted | {"advised": False}),
        "scanpy": (peers.scanpy_from_counts, sizes),
    }


def steps_on_maps(store):
    def fit(**options):
        return ours.fit, {"path": store.path, **options}

    return {
        "raw": fit(),
        "regress_out": fit(**ANOMALIES),
        "samples": fit(samples={"time.dayofweek": [0, 1, 2, 3, 4]}),
        "preprocess": fit(preprocess="log1p"),
    }


def steps_on_counts(store):
    def fit(**options):
        genes = [str(gene) for gene in range(0, store.shape[1], 6)]
        return ours.fit, {"path": store.path, "features": genes, **options}

    return {
        "raw": fit(),
        "regress_out": fit(regress_out="batch"),
        "samples": fit(samples={"batch": [0, 1, 2, 4, 5, 7]}),
        "preprocess": fit(preprocess="lognorm"),
    }


CASES = {
    "climate": (climate, MAPS),
    "cells": (cells, CELLS),
    "fewer cells": (cells, FEWER_CELLS),
    "steps on maps": (steps_on_maps, MAPS),
    "steps on narrow maps": (steps_on_maps, DailyMaps(73_050, (30, 50), 2_000)),
    "steps on counts": (steps_on_counts, CELLS),
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for name in ["climate", "cells"] if options.toy else options.cases:
        contenders, store = CASES[name]
        compare(name, contenders(store.toy() if options.toy else store), options)
