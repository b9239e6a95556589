"""The passes of the reduced route over a matrix held in memory, counted as a store would."""

import numpy as np

from dask_spca.solver import extend_model


class MemoryPasses:
    """`S = root @ root.T`, with one row of `root` for each feature."""

    def __init__(self, root, *, rank=96, max_subset=1000, cost_two=False):
        self.root, self.rank = root, rank
        self.eps = np.finfo(root.dtype).eps
        self.diagonal = np.einsum("ij,ij->i", root, root, dtype=np.float64)
        self.max_rank, self.max_subset, self.max_probes = 2 * rank, max_subset, rank // 4
        self.dense_probes_cost_two = cost_two
        self.count = 2
        self.last_subset = []

    def times(self, vectors):
        return (self.root @ (self.root.T @ vectors.astype(self.root.dtype))).astype(np.float64)

    def first_model(self):
        noise = np.random.default_rng(0).standard_normal((len(self.root), self.rank))
        probes = np.linalg.qr(self.times(noise))[0]
        return extend_model(self.root[:, :0], probes, self.times(probes), self.eps)

    def probe(self, vectors, subset):
        assert len(subset) <= self.max_subset
        assert (np.diff(subset) > 0).all()
        within = np.isin(np.flatnonzero(vectors.any(axis=1)), self.last_subset).all()
        self.count += 2 if self.dense_probes_cost_two and not within else 1
        self.last_subset = subset
        rows = self.root[subset]
        return self.times(vectors), (rows @ rows.T).astype(np.float64)
