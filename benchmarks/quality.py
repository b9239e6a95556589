"""How good the components are, and how long they take: against peers, and against known optima."""

import argparse
import os
import tempfile
import warnings
from functools import partial
from itertools import product

import datasets
import numpy as np
import selection
import xarray as xr
import zarr
from harness import machine, print_table
from measures import available, score, timed

import dask_spca as spca
from dask_spca.options import SolverOptions
from dask_spca.solver import Dense, solve

N_COMPONENTS = 5
# Each peer's penalty is the size that this share of the dense components' entries exceeds.
SHARE_ABOVE_PENALTY = 0.05
ABESS_NONZEROS = 20


def dense_components(values):
    """Singular values as a column, and the sizes of the loadings."""
    _, singular, rows = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    return singular[:N_COMPONENTS, None], np.abs(rows[:N_COMPONENTS])


def scikit_learn(values):
    from sklearn.decomposition import SparsePCA

    singular, sizes = dense_components(values)
    alpha = np.quantile(singular * sizes, 1 - SHARE_ABOVE_PENALTY)
    return lambda: SparsePCA(N_COMPONENTS, alpha=alpha, random_state=0).fit(values).components_


def xeofs(values):
    from xeofs.single import SparsePCA

    singular, sizes = dense_components(values)
    alpha = ((singular / singular[0]) ** 2 * sizes).max(axis=1).min() / 2
    n_samples, n_features = values.shape
    data = xr.DataArray(values, {"time": range(n_samples), "cell": range(n_features)})
    model = SparsePCA(N_COMPONENTS, alpha=alpha, random_state=0)
    return lambda: model.fit(data, dim="time").components().transpose("mode", ...).to_numpy()


def abess(values):
    from abess.decomposition import SparsePCA

    def call():
        # It returns ones for wide data, and refuses a covariance that rounding made indefinite.
        covariance = np.cov(values, rowvar=False)
        covariance += 1e-10 * covariance.trace() * np.eye(len(covariance))
        sizes = np.zeros((ABESS_NONZEROS, N_COMPONENTS), dtype=int)
        sizes[-1] = 1
        model = SparsePCA(support_size=sizes, thread=0)
        return model.fit(Sigma=covariance, number=N_COMPONENTS, n=len(values)).coef_.T

    return call


PEERS = {"scikit-learn": scikit_learn, "xeofs": xeofs, "abess": abess}


def against_peers(options):
    """Each peer runs once, then ours gets the same number of non-zeros in each component."""
    toy = datasets.planted(100, 40, size=5)
    loaders = {"toy": lambda: toy} if options.toy else datasets.AGAINST_PEERS
    rows = {}
    for name, values in available(loaders):
        for peer in options.peers:
            with warnings.catch_warnings(action="ignore"):
                try:
                    PEERS[peer](toy)()  # so that imports are not timed
                except ImportError as error:
                    print(f"Skipping {peer}: {error}")
                    continue
                loadings, seconds = timed(PEERS[peer](values), 1)
            counts = np.count_nonzero(loadings, axis=1)
            if peer == "abess" and (counts != ABESS_NONZEROS).any():
                print(f"Skipping abess on {name}: it returned {counts} non-zeros")
                continue
            loadings, counts = loadings[counts > 0], counts[counts > 0].tolist()
            row = [np.array([*score(values, loadings), seconds])]
            for objective in ("variance", "reconstruction"):
                call = partial(spca.fit, values, n_nonzero=counts, objective=objective)
                result, seconds = timed(call, options.repeats)
                row.append(np.array([*score(values, result.loadings.to_numpy()), seconds]))
            rows[name, peer] = (counts, *row)
    table = {
        f"{name}, {peer}": {
            "non-zeros": " ".join(map(str, counts)),
            "adjusted %": f"{100 * ours[0]:.2f} / {100 * theirs[0]:.2f}",
            "reconstruction %": " / ".join(f"{100 * one[1]:.2f}" for one in (ours, other, theirs)),
            "seconds": " / ".join(f"{one[2]:.2g}" for one in (ours, other, theirs)),
        }
        for (name, peer), (counts, theirs, ours, other) in rows.items()
    }
    for peer in options.peers:
        if logs := [np.log(row[2:] / row[1]) for key, row in rows.items() if key[1] == peer]:
            ours, other = np.exp(np.mean(logs, axis=0))
            table[f"geometric mean, {peer}"] = {
                "adjusted %": f"{ours[0]:.2f} times",
                "reconstruction %": f"{ours[1]:.3f} / {other[1]:.3f} times",
                "seconds": f"{1 / ours[2]:.1f} / {1 / other[2]:.1f} times faster",
            }
    print_table("the default / the reconstruction objective / the peer", table)


def against_best_known(options):
    rows = {}
    names = [] if options.toy else datasets.BEST_KNOWN
    for name, matrix in available({name: partial(datasets.correlation, name) for name in names}):
        covariance = spca.Covariance.from_matrix(matrix)
        best_known = {(size,): value for size, value in datasets.BEST_KNOWN[name].items()}
        if name == "pitprops":
            best_known |= {(7, 4, 4, 1, 1, 1): 13 * 0.7739, (4,) * 6: 13 * 0.7561}
        for sizes, value in best_known.items():
            result, seconds = timed(partial(spca.fit, covariance, n_nonzero=sizes), options.repeats)
            rows[f"{name}, {' '.join(map(str, sizes))}"] = {
                "ours": f"{result.explained_variance.sum():.6f}",
                "best known": f"{value:.6f}",
                "seconds": f"{seconds:.3f}",
            }
    if rows:
        print_table("matrix, non-zeros", rows)


def against_full_route(options):
    """The reduced route's share of the full one's adjusted variance, streamed from zarr."""
    rows = {}
    loaders = {"toy": partial(datasets.planted, 40, 2100)} if options.toy else datasets.WIDE
    for name, values in available(loaders):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/data.zarr"
            zarr.create_array(path, data=values.astype("float32"), chunks=(16, values.shape[1]))
            covariance = spca.covariance(path)
            for standardize, size in product((False, True), (30, 2000)):
                asked = {
                    "n_components": N_COMPONENTS,
                    "n_nonzero": size,
                    "standardize": standardize,
                }
                # With a checkpoint, even data that would fit in memory is read in every pass.
                checkpoint = f"{folder}/{standardize}-{size}"
                found = spca.fit(path, method="reduced", checkpoint=checkpoint, **asked)
                best = spca.fit(covariance, **asked)
                share = found.explained_variance.sum() / best.explained_variance.sum()
                row = rows.setdefault(f"{name}, {'standardised' if standardize else 'raw'}", {})
                row[f"{size} non-zeros"] = f"{share:.2%} in {found.n_passes}"
    print_table("share of the full route, and passes", rows)


def solver_alone(options):
    rows = {}
    shapes = [(20, 2, 5), (256, 5, 20), (2000, 5, 20), (2000, 50, 30), (8000, 10, 100)]
    for n_features, count, size in shapes[: 2 if options.toy else None]:
        kinds = {
            "planted": partial(datasets.planted, n_factors=count, size=size),
            "smooth": datasets.smooth,
        }
        row = rows[f"{n_features} features, {count} components of {size}"] = {}
        for kind, make in kinds.items():
            operator = Dense(np.cov(make(1000, n_features), rowvar=False), np.ones(n_features))
            asked = SolverOptions(n_components=count, n_nonzero=size)
            call = partial(solve, operator, asked, np.finfo(float).eps)
            row[kind] = f"{timed(call, options.repeats)[1]:.3g}"
    print_table("seconds in the solver", rows)


CASES = {
    "peers": against_peers,
    "optima": against_best_known,
    "reduced": against_full_route,
    "solver": solver_alone,
    **selection.CASES,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--toy", action="store_true", help="tiny data, to see that it runs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    print(machine(os.environ))  # everything runs in this process
    for case in arguments.cases or CASES:
        CASES[case](arguments)
