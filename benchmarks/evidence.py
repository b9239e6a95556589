"""What `resamples` costs, and what it says of planted components, of noise and of real data."""

import numpy as np
from datasets import real
from harness import arguments, compare, print_table
from ours import SPARSITY, planted_fit
from scipy.signal import lfilter
from stores import Store

SPLITS = 20
STORES = {
    "narrow": Store((400_000, 500), (8_192, 500)),
    "medium": Store((40_000, 2_000), (1_024, 2_000)),
}


def separate_fits(path, n_rows, n_fits):
    """Each half is six of twelve runs, and only its own chunks are read."""
    import distributed  # noqa: F401 - no contender is charged for its imports

    from dask_spca import fit

    rng, run = np.random.default_rng(0), np.arange(n_rows) * 12 // n_rows
    firsts = [np.isin(run, rng.permutation(12)[:6]) for _ in range(n_fits // 2)]
    return lambda: [fit(path, samples=h, **SPARSITY) for one in firsts for h in (one, ~one)]


def cost(name, options):
    store = STORES[name].toy() if options.toy else STORES[name]
    splits = 1 if options.toy else SPLITS
    where = {"path": store.path, "n_rows": store.shape[0], "n_fits": 2 * splits}
    contenders = {
        f"resamples={splits}": planted_fit(store, resamples=splits),
        "no resamples": planted_fit(store),
        f"{2 * splits} separate fits": (separate_fits, where),
    }
    compare("{}: {:,} x {:,}".format(name, *store.shape), contenders, options)


def noise(n_samples, n_features, memory=0.0):
    white = np.random.default_rng(0).standard_normal((n_samples + 100, n_features), "float32")
    return lfilter([1], [1, -memory], white, axis=0)[100:].astype("float32")


def planted(n_samples, n_features):
    values, rng = noise(n_samples, n_features), np.random.default_rng(1)
    for i, strength in enumerate((1.5, 1.2, 1.0)):
        values[:, 20 * i : 20 * i + 20] += strength * rng.standard_normal((n_samples, 1))
    return values


def with_outlier(n_samples, n_features):
    values = planted(n_samples, n_features)
    values[n_samples // 3, -20:] += 60
    return values


MADE_UP = {
    "3 planted": (planted, 500, 1_000),
    "3 planted, after an outlier": (with_outlier, 500, 1_000),
    "red noise": (lambda *shape: noise(*shape, 0.9), 600, 1_000),
    "short red noise": (lambda *shape: noise(*shape, 0.9), 120, 1_000),
    "narrow red noise": (lambda *shape: noise(*shape, 0.9), 600, 200),
    "white noise": (noise, 100, 200_000),
}


def _row(values):
    return {f"{i + 1}": f"{value:.2f}" for i, value in enumerate(values)}


def reproducibility(name, options):
    from dask_spca import fit

    make, *shape = MADE_UP[name]
    shape = (60, 100) if options.toy else shape
    splits = 2 if options.toy else SPLITS if shape[1] < 10**5 else 5
    result = fit(make(*shape), n_components=6, n_nonzero=20, resamples=splits)
    title = "{}: {:,} x {:,}".format(name, *shape)
    print_table("reproducibility", {title: _row(result.reproducibility.values)})


ANOMALIES = {"regress_out": ["season", "trend"], "weights": "coslat", "resample_by": "time.year"}
REAL = {
    "sst": ("climate/sst.mnmean.nc", {"n_components": 5, "n_nonzero": 200, **ANOMALIES}),
    "A1B": ("climate/A1B_north_america.nc", {"n_components": 5, "n_nonzero": 20}),
    "pbmc": ("singlecell/10x_pbmc68k_reduced.h5ad", {"n_components": 10, "n_nonzero": 20}),
}


def real_data(name, options):
    from dask_spca import fit

    file, asked = REAL[name]
    result = fit(real(file), resamples=SPLITS, **asked)
    rows = {
        "reproducibility": result.reproducibility.values,
        "largest correlation with an earlier score": np.abs(
            np.tril(result.score_correlation, -1)
        ).max(axis=1),
    }
    print_table(name, {title: _row(values) for title, values in rows.items()})


def curve(name, options):
    """Three planted components of 20 features."""
    from dask_spca import path

    found = path(planted(500, 1_000), [5, 10, 20, 40, 80], n_components=3, resamples=SPLITS)
    last = found.isel(component=-1).assign(reproducibility=found.reproducibility.min("component"))
    names = ["cumulative_variance_ratio", "held_out_variance_ratio", "reconstruction_ratio"]
    names += ["held_out_reconstruction_ratio", "reproducibility"]
    print_table(
        name, {n: last[n].to_series().map("{:.4f}".format).rename(str).to_dict() for n in names}
    )


CASES = {
    **dict.fromkeys(STORES, cost),
    **dict.fromkeys(MADE_UP, reproducibility),
    **dict.fromkeys(REAL, real_data),
    "curve": curve,
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        CASES[case](case, options)
