"""What a first pass shows of a covariance, and the checks on what it may have missed.

With M the model and R = S - M, a component of k features has a variance of at most the largest
k M_jj + R_jj + sqrt(k - 1) |R_j| among them, where R_j is a row of R without its diagonal entry.
Random probes measure |R_j| on all the data, so no chunk that a scout skipped can hide from them.
"""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Mask
from dask_spca.solver.lowrank.model import Model, extend_model
from dask_spca.solver.lowrank.screening import Proposal
from dask_spca.solver.operators import blocks
from dask_spca.solver.settings import TINY

# From 16 random probes, a squared length comes out below a quarter of the true one about once in
# a thousand times, and seldom above three times it.
_LEAST_SEEN, _MOST_SEEN = 0.25, 3
_SETTLED = 2e-3  # an eigenvalue that random probes raise by more may have further to go


@dataclass(frozen=True)
class Survey:
    model: Model
    shared: Floats  # M_jj, before the random probes joined the model
    stray: Floats  # |R_j|^2; infinite without random probes
    n_random: int = 0  # the last columns of the model, which came from them
    expected: Floats | None = None  # the variances of all the samples, after a survey of some

    @classmethod
    def of(cls, factor: Floats, diagonal: Floats, eps: float) -> "Survey":
        model = Model.of(factor, diagonal, eps)
        return cls(model, model.low_rank.diagonal, np.full(len(diagonal), np.inf))

    def probed(self, signs: Floats, products: Floats) -> "Survey":
        """With `products = S @ signs`. Each row of `signs` is random signs times one size."""
        model, factor = self.model, self.model.low_rank.factor
        missed, stray = self._missed, np.empty(len(factor))
        overlap = factor.T @ signs
        for rows in blocks(len(factor), signs.shape[1]):
            left = products[rows] - factor[rows] @ overlap - missed[rows, None] * signs[rows]
            stray[rows] = np.vecdot(left, left)
        # A feature that the probes weigh less than the others would look that much weaker.
        weights = np.einsum("ij,ij->i", signs, signs, dtype=np.float64)
        least = weights.min(where=model.diagonal > 0, initial=np.inf)
        extended = extend_model(factor, signs, products, model.eps)
        added = extended.shape[1] - factor.shape[1]
        model = Model.of(extended, model.diagonal, model.eps)
        if not 0 < least < np.inf:
            return Survey(model, self.shared, self.stray, added)
        model = replace(model, stray=stray / weights.mean(where=model.diagonal > 0))
        return Survey(model, self.shared, stray / least, added)

    def plus_outer(self, vector: Floats) -> "Survey":
        """Of second moments. In float32, a large mean would drown the variance around it."""
        factor = np.column_stack([vector, self.model.low_rank.factor])
        model = Model.of(factor, self.model.diagonal + vector**2, self.model.eps)
        model = replace(model, stray=self.model.stray)
        return replace(self, model=model, shared=self.shared + vector**2)

    def as_if_of(self, n_samples: int, n_surveyed: int) -> "Survey":
        """What a survey of all the samples should show, if those surveyed stand for them."""
        missed = self._missed
        noise = np.minimum(_MOST_SEEN * missed * (missed.sum() / n_surveyed), self.stray)
        unseen = 1 - n_surveyed / n_samples
        expected = _steadied(self.model.diagonal, unseen * 2 / n_surveyed)
        return replace(self, stray=self.stray - noise * unseen, expected=expected)

    def rivals(self, sizes: Index, variances: Floats) -> Mask:
        """The features that could carry a component of one of these sizes to its variance."""
        marked, missed = np.zeros(len(self.shared), dtype=bool), self._missed
        own = self.model.diagonal if self.expected is None else self.expected
        for size in np.unique(sizes):
            reach = size * own
            if size > 1:
                strays = np.sqrt((size - 1) * self.stray / _LEAST_SEEN)
                reach = np.minimum(reach, size * self.shared + missed + strays)
            marked |= reach >= variances[sizes == size].min()
        return marked

    def rules_out_rivals(self, proposal: Proposal) -> bool:
        """Whether only features of its pool could make a better component."""
        rivals = self.rivals(proposal.sizes, proposal.adjusted)
        rivals[proposal.pool] = False
        return not rivals.any()

    def hides_a_direction(self, count: int) -> bool:
        """Whether the random probes show a missed direction as strong as the `count` leading ones.

        Of a variance v among others that sum to t, m probes find about v m / (v m + t).
        """
        products, variances = self.model.gram, self.model.eigenvalues(count)
        known = len(products) - self.n_random
        if self.n_random < 2:
            return False
        before = np.pad(np.linalg.eigvalsh(products[:known, :known])[::-1], (0, count))[:count]
        found, caught = np.linalg.eigvalsh(products[known:, known:]), variances[-1] * self.n_random
        expected = variances[-1] * caught / (caught + self._missed.sum() + TINY)
        raised = (before < (1 - _SETTLED) * variances).any()
        return bool(raised or found.max() - np.median(found) > expected / 2)

    @property
    def _missed(self) -> Floats:
        return np.maximum(self.model.diagonal - self.shared, 0)


def _steadied(variances: Floats, noise: float) -> Floats:
    """Without the spread that sampling adds, which is a variance of `noise` in their logarithms.

    Each moves towards their mean as far as noise explains their spread, but no further than noise
    could have carried it (Efron and Morris's limited translation).
    """
    varying = variances > 0
    if not varying.any():
        return variances
    logs = np.log(variances[varying])
    chance = np.sqrt(2 * noise * np.log(len(logs)))
    pull = (logs - logs.mean()) * noise / max(logs.var(), noise, TINY)
    steadied = variances.copy()
    steadied[varying] *= np.exp(-np.clip(pull, -chance, chance))
    return steadied
