"""The ten-variable problem of Zou, Hastie and Tibshirani (2006), by count and by each penalty.

X1..X4 measure a factor V1, X5..X8 a factor V2, and X9 and X10 a mixture of the two.
"""

import numpy as np

import dask_spca as spca
from dask_spca.options import SolverOptions
from dask_spca.solver import Dense
from dask_spca.solver.search.power import Penalty, evaluate, step
from dask_spca.solver.settings import Settings

METHODS = {
    "dense PCA": {"l2": 1},
    "4 non-zeros": {"n_nonzero": 4},
    "L1-L2: l1=0.9": {"l1": 0.9},
    "L0-L2: l0=0.1": {"l0": 0.1},
    "L0-L2: l0=0.2": {"l0": 0.2},
    "combined: l1=0.3, l0=0.1": {"l1": 0.3, "l0": 0.1},
}
SCALES = (1, 1e-8, 1e8)


def exact_covariance():
    v1, v2 = np.sqrt([[290, 0, 0], [0, 300, 0]])
    v3 = -0.3 * v1 + 0.925 * v2 + [0, 0, 1]
    factors = np.array([v1] * 4 + [v2] * 4 + [v3] * 2)
    return factors @ factors.T + np.eye(10)


def samples(count=1000):
    """Data whose sample covariance is the exact one, so that the figures are the published ones."""
    noise = np.random.default_rng(0).standard_normal((count, 10))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(count - 1)
    return white @ np.linalg.cholesky(exact_covariance()).T


def iterations(options, count=100):
    """The plain inverse power steps that the first component takes from each random start.

    `fit` races many starts and looks ahead, so its `n_iter` is not the method's own count.
    """
    asked = SolverOptions(**options)
    operator, rule = Dense(exact_covariance(), np.ones(10)), Penalty(*asked.penalties()[0])
    settings = Settings.of(asked, np.finfo(float).eps)
    starts = np.random.default_rng(0).standard_normal((count, 10))
    now = evaluate(operator, rule, starts / np.linalg.norm(starts, axis=1, keepdims=True))
    steps, moving = np.zeros(count, dtype=int), np.ones(count, dtype=bool)
    while moving.any():
        before, now = now, step(operator, rule, now, settings)
        steps += moving
        moving &= now.lam < before.lam * (1 - asked.tol)
    return steps


def describe(loadings):
    """A support such as X5..X8."""
    used = np.flatnonzero(loadings) + 1
    runs = np.split(used, np.flatnonzero(np.diff(used) > 1) + 1)
    return " ".join(f"X{run[0]}" + f"..X{run[-1]}" * (len(run) > 1) for run in runs)


def main():
    line = "{:<26}{:<7}{:<10}{:<10}{:>9}{:>16}{:>12}".format
    print(line("method", "scale", "first", "second", "adjusted", "reconstruction", "iterations"))
    for name, options in METHODS.items():
        steps = "" if "n_nonzero" in options else f"{iterations(options).mean():.1f}"
        for scale in SCALES:
            result = spca.fit(scale * samples(), n_components=2, **options)
            supports = map(describe, result.loadings.to_numpy())
            shares = result.cumulative_variance_ratio[-1], result.reconstruction_ratio[-1]
            print(line(name, f"{scale:g}", *supports, *(f"{s:.2%}" for s in shares), steps))
            steps = ""
    print("\nIterations are the mean over the same 100 random starts, for the first component.")


if __name__ == "__main__":
    main()
