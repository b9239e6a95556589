"""The scout: a look at about a tenth of the samples, which decides what the survey measures.

One half gives a sketch of the leading directions. The other is surveyed along them, and is put
through the same checks as all the samples will be. No figure of a result comes from either.
"""

from dataclasses import dataclass, replace

import numpy as np

from dask_spca._util.arrays import Floats, Index
from dask_spca.fitting.analysis import Request
from dask_spca.fitting.by_rows import ByRows
from dask_spca.fitting.cross_products import NO_FEATURES
from dask_spca.passes.planning.plan import Plan
from dask_spca.passes.planning.scouting import halves
from dask_spca.passes.running.run import Runner
from dask_spca.reductions.sketch import Sketching
from dask_spca.reductions.survey import Questions
from dask_spca.solver.lowrank.nomination import NO_NOMINATION, nominate
from dask_spca.solver.operators import blocks
from dask_spca.solver.selection import largest

_NARROW = 0.5  # with a smaller share of the columns in use, their covariance is as quick
_FEATURES_PER_SAMPLE = 4
_MEASURED = 600  # features of most variance
_FAINTEST = 0.03  # of the mean weight in a random probe
_RARE = 0.01  # of the features, which vary in only one half
_FEWEST_RANDOM = 16  # probes, on which the checks rest


@dataclass(frozen=True)
class Scout:
    runner: Runner
    how: Sketching
    request: Request
    plan: Plan
    weights: Floats  # of the table's columns, in stored units unless they are standardised

    def surveyed(self) -> ByRows | None:
        """All the samples; or None if the scout foresees a doubt and the full route is near."""
        runner, how, can_stop = self.runner, self.how, self.plan.fallback is not None
        first, second = halves(runner.table, runner.schedule.samples)
        seen = ByRows(runner, replace(how, n_probes=self._n_aimed), None, first)
        if not np.isfinite(seen.squares).all():
            return seen  # which is refused, by the name of the feature that overflows
        if can_stop and len(seen.in_use) < _NARROW * how.n_features:
            return None
        asked = self._questions(
            seen, seen.sketched(self._scale(seen)[seen.in_use]), self._of_most_variance(seen)
        )
        clear, blind, varying = False, False, seen.in_use[seen.size > 0]
        if second:
            seen = ByRows(runner, how, asked, second)
            del asked
            if not np.isfinite(seen.squares).all():
                return seen
            # Standardised, a feature counts in full however seldom it varies.
            rare = len(np.setxor1d(varying, seen.in_use[seen.size > 0], assume_unique=True))
            blind = self.request.scaling.standardize and rare > _RARE * len(seen.in_use)
            asked, clear = self._nominate(seen, blind)
        if can_stop and ((_has_enough_samples(seen) and not clear) or blind or not seen.exact):
            return None
        assumed, seen = self._scale(seen), ByRows(runner, how, asked)
        del asked
        if not np.isfinite(seen.squares).all():
            return seen
        if blind or not seen.exact or self._misjudged(assumed, seen):
            if can_stop:
                return None
            seen.ask_again(self._nominate(seen)[0])
        return seen

    @property
    def _n_aimed(self) -> int:
        """The most probes that follow the directions seen so far."""
        return self.how.n_probes - max(1, self.how.n_probes // 3)

    def _of_most_variance(self, seen: ByRows) -> Index:
        """Features to measure exactly, where a model of so few samples would understate them."""
        if _has_enough_samples(seen) or self.request.scaling.standardize:
            return NO_FEATURES
        sizes = seen.size * self._scale(seen)[seen.in_use]
        return np.flatnonzero(largest(sizes, min(_MEASURED, self.plan.working_set), 0))

    def _misjudged(self, assumed: Floats, seen: ByRows) -> bool:
        """Whether the scout's deviations were so wrong that the probes miss some columns."""
        columns = seen.in_use[(seen.size > 0) & (self.weights[seen.in_use] > 0)]
        weights = (assumed[columns] / self._scale(seen)[columns]) ** 2
        return bool(len(columns) and weights.min() < _FAINTEST * weights.mean())

    def _nominate(self, seen: ByRows, blind: bool = False) -> tuple[Questions, bool]:
        fits, n_samples = list(self.request.fits), seen.means.n_samples
        if blind or n_samples < 2 or not seen.size.any():
            return self._questions(seen, np.zeros((len(seen.in_use), 0))), False
        scale = self._scale(seen)[seen.in_use] / np.sqrt(n_samples - 1)
        survey = seen.survey(scale, np.zeros((len(scale), 0)), 0)
        subset, block = seen.nominated()
        block *= np.outer(scale[subset], scale[subset])
        survey = replace(survey, model=replace(survey.model, subset=subset, block=block))
        found = NO_NOMINATION
        if self.request.scaling.center:
            expected = survey.as_if_of(self.runner.table.n_rows, n_samples)
            found = nominate(expected, fits, self.plan.working_set)
        if not found.clear:
            # A pass over kept data costs less than solving on a working set that may not do.
            subset = NO_FEATURES if self.plan.keep and not self.plan.fallback else found.subset
            return self._questions(
                seen, survey.model.principal_factor(self._n_aimed), subset
            ), False
        directions = survey.model.principal_factor(min(fits[0].count + 3, self._n_aimed))
        return self._questions(seen, directions, found.subset, clear=True), True

    def _questions(
        self, seen: ByRows, directions: Floats, subset: Index = NO_FEATURES, clear: bool = False
    ) -> Questions:
        """Probes along `directions`, which cover the columns that were seen, and random ones."""
        n_aimed, scale, sizes = directions.shape[1], self._scale(seen), self._sizes(seen)
        n_random = min(self.how.n_probes - n_aimed, _FEWEST_RANDOM if clear else self.how.n_probes)
        # Scores near 1 keep every product within the range of float32.
        scale /= (scale * sizes).max(initial=0) or 1
        vectors = np.zeros((len(scale), n_aimed + n_random), seen.dtype)
        squares = (scale * sizes)[seen.in_use] ** 2
        lengths = np.sqrt(np.einsum("ij,ij,i->j", directions, directions, squares))
        lengths[lengths == 0] = 1
        for rows in blocks(len(directions), n_aimed):
            columns = seen.in_use[rows]
            vectors[columns, :n_aimed] = directions[rows] * scale[columns, None] / lengths
        rng = np.random.default_rng([self.how.seed, self.runner.count])
        signs = 2 * rng.integers(2, size=(len(scale), n_random), dtype=np.int8) - 1
        scale /= np.linalg.norm(scale * sizes) or 1
        np.multiply(signs, scale.astype(seen.dtype)[:, None], out=vectors[:, n_aimed:])
        whole = clear and len(subset) <= self.plan.n_whole
        return Questions(vectors, n_random, seen.in_use[subset], whole)

    def _sizes(self, seen: ByRows) -> Floats:
        """Each column's deviation, with a typical one for those that have shown none."""
        varying = seen.size > 0
        sizes = np.full(self.how.n_features, np.median(seen.size[varying]) if varying.any() else 1)
        sizes[seen.in_use[varying]] = seen.size[varying]
        return sizes.astype(float)

    def _scale(self, seen: ByRows) -> Floats:
        """What each column is multiplied by in the analysis, as far as these samples show."""
        scale = self.weights / (self._sizes(seen) if self.request.scaling.standardize else 1)
        if self.how.missing == "drop_features":
            scale[seen.means.gappy] = 0
        return scale


def _has_enough_samples(seen: ByRows) -> bool:
    """A few samples cannot tell many features from noise, so their doubt says little."""
    return _FEATURES_PER_SAMPLE * seen.means.n_samples >= len(seen.in_use)
