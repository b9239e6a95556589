"""What the quality benchmarks share: timing, scoring, and skipping data that is absent."""

import statistics
import time

import numpy as np


def timed(call, repeats):
    """What `call` returns, and its median time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - start)
    return value, statistics.median(times)


def score(values, loadings):
    """The adjusted and the reconstructed share of the variance, for loadings as rows."""
    centred = values - values.mean(axis=0)
    basis, triangle = np.linalg.qr(centred @ loadings.T / np.linalg.norm(loadings, axis=1))
    total = (centred**2).sum()
    return (triangle.diagonal() ** 2).sum() / total, ((basis.T @ centred) ** 2).sum() / total


def available(loaders):
    for name, load in loaders.items():
        try:
            yield name, load()
        except FileNotFoundError as error:
            print(f"Skipping {name}: {error}")
