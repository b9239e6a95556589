"""Cases of quality.py: panels, markers, proved gaps, and sizes that the data chooses."""

import tempfile
from functools import partial
from itertools import product

import datasets
import numpy as np
import scipy.linalg
import zarr
from harness import print_table
from measures import available, timed

import dask_spca as spca

PANEL_COMPONENTS = 10


def _sst_anomalies():
    values = datasets.WIDE["sst.mnmean"]()
    for month in range(12):
        values[month::12] -= values[month::12].mean(axis=0)
    return values


def _held_out(train, test, loadings):
    """The share of `test` that its scores predict, by the regression on `train`."""
    test, train = test - train.mean(axis=0), train - train.mean(axis=0)
    slopes = np.linalg.lstsq(train @ loadings.T, train)[0]
    return 1 - ((test - test @ loadings.T @ slopes) ** 2).sum() / (test**2).sum()


def _best_scores(train, panel):
    """The loadings on a panel that reconstruct most, so that only the choice of panel differs."""
    centred = train - train.mean(axis=0)
    slopes = np.linalg.lstsq(centred[:, panel], centred)[0]
    targets = np.linalg.svd(centred[:, panel] @ slopes, full_matrices=False)[2][:PANEL_COMPONENTS]
    loadings = np.zeros(targets.shape)
    loadings[:, panel] = targets @ slopes.T
    return loadings


def panels(options):
    """Fitted on the even rows, and measured on the odd ones."""
    loaders = {name: datasets.AGAINST_PEERS[name] for name in ("pbmc", "Fashion-MNIST")}
    loaders["SST anomalies"], rows = _sst_anomalies, {}
    for name, values in available(
        {"toy": partial(datasets.planted, 240, 150)} if options.toy else loaders
    ):
        train, test = values[::2], values[1::2]
        dense = np.linalg.svd(train - train.mean(axis=0), full_matrices=False)[2]
        for size in (25, 100):
            asked = {"n_components": PANEL_COMPONENTS, "max_features": size}
            call = partial(spca.fit, train, objective="reconstruction", **asked)
            result, seconds = timed(call, options.repeats)
            rivals = {
                "largest variance": np.argsort(-train.var(axis=0)),
                "pivoted QR": scipy.linalg.qr(dense[:size], pivoting=True, mode="r")[1],
                "largest loadings": np.argsort(-np.abs(dense[:PANEL_COMPONENTS]).max(axis=0)),
            }
            found = {"ours": result.loadings.to_numpy()}
            found |= {rival: _best_scores(train, order[:size]) for rival, order in rivals.items()}
            row = {key: f"{_held_out(train, test, one):.2%}" for key, one in found.items()}
            rows[f"{name}, {size}"] = row | {"seconds": f"{seconds:.2g}"}
    print_table("held-out reconstruction", rows)


def _accuracy(result, values, classes):
    """Of the 15 nearest neighbours among the even rows, on the odd ones."""
    scores = spca.transform(result, values).to_numpy()
    distances = ((scores[1::2, None] - scores[::2]) ** 2).sum(axis=2)
    votes = classes[::2][np.argsort(distances, axis=1)[:, :15], None] == np.unique(classes)
    return (np.unique(classes)[votes.sum(axis=1).argmax(axis=1)] == classes[1::2]).mean()


def _genotypes():
    arrays = np.load(datasets.real("genes/genotypes.npz"))
    return arrays["G"].astype("float32"), arrays["y"]


def markers(options):
    """Two components of 50 markers. The wide version adds markers that tell nothing."""
    rows = {}
    for _, (narrow, classes) in available({} if options.toy else {"genotypes": _genotypes}):
        rng = np.random.default_rng(0)
        noise = rng.binomial(2, rng.uniform(0.05, 0.5, 30_000), (len(narrow), 30_000))
        wide = np.hstack([narrow, noise.astype("float32")])
        versions = {"full route": narrow, "streamed": narrow, "wide, streamed": wide}
        for (name, values), objective in product(versions.items(), ("variance", "reconstruction")):
            with tempfile.TemporaryDirectory() as folder:
                path, width = f"{folder}/data.zarr", values.shape[1]
                zarr.create_array(path, data=values[::2], chunks=(20, width))
                how = {"method": "reduced", "checkpoint": f"{folder}/passes"}
                how = how if "streamed" in name else {"method": "covariance"}
                result = spca.fit(path, n_nonzero=50, standardize=True, objective=objective, **how)
            found = f"{_accuracy(result, values, classes):.2f} in {result.n_passes}"
            rows.setdefault(name, {})[objective] = found
    if rows:
        print_table("accuracy, and passes", rows)


def gaps(options):
    """How far `variance_bound` is above the variance found."""
    smooth = partial(datasets.smooth, 1000, 40 if options.toy else 2000)
    loaders = {"a smooth field": lambda: np.cov(smooth(), rowvar=False)}
    if not options.toy:
        loaders |= {name: partial(datasets.correlation, name) for name in datasets.BEST_KNOWN}
    rows = {}
    for name, matrix in available(loaders):
        covariance = spca.Covariance.from_matrix(matrix)
        for size in (n for n in (5, 10, 20) if n < len(matrix)):
            call = partial(spca.fit, covariance, n_nonzero=[size], certify=True)
            result, seconds = timed(call, options.repeats)
            gap = (result.variance_bound / result.explained_variance).item() - 1
            rows.setdefault(name, {})[f"{size} non-zeros"] = f"{gap:.0e} in {seconds:.2f} s"
    print_table("gap", rows)


def sizes(options):
    """What `n_nonzero="auto"` chooses for ten components."""
    loaders = {name: datasets.AGAINST_PEERS[name] for name in ("pbmc", "20news", "sp500")}
    loaders = {} if options.toy else loaders
    loaders["noise"] = lambda: np.random.default_rng(0).standard_normal((500, 200))
    rows = {}
    for name, values in available(loaders):
        result, seconds = timed(partial(spca.fit, values, n_components=10, n_nonzero="auto"), 1)
        counts = " ".join(map(str, result.n_nonzero.to_numpy()))
        rows[name] = {"non-zeros": counts, "seconds": f"{seconds:.2g}"}
    print_table("auto", rows)


CASES = {"panels": panels, "markers": markers, "gaps": gaps, "sizes": sizes}
