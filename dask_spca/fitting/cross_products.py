"""Products with a covariance that is never formed, each made by a pass over the data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import Block, Means, Reduction
from dask_spca.reductions.centring import FLOAT32_RANGE, shifted
from dask_spca.reductions.covariates import Effects
from dask_spca.reductions.probes import (
    Shift,
)
from dask_spca.reductions.sketch import (
    Sketching,
    residual_squares,
)
from dask_spca.solver.lowrank.survey import Survey
from dask_spca.table import InMemory, Table

NO_FEATURES = np.zeros(0, np.intp)


def load(runner: Runner) -> Runner:
    """Read the whole table once, and return a runner for passes over it in memory."""
    table, resources = runner.table, runner.resources
    local = resources.beside(0)
    if all(storage.resident for storage in table.storages):
        return replace(runner, resources=local, checkpoint=None)
    threads = resources.threads if resources.client is None else 1
    whole = replace(
        runner.schedule, samples=table.samples.whole(), band_width=None, threads=threads
    )
    values = replace(runner, schedule=whole).run(_LoadPass())
    return Runner(Table.of(InMemory(values), table.dtype), runner.schedule, local)


class _LoadPass(Reduction[Matrix]):
    """Its schedule has one block, and no checkpoint."""

    def fold(self, blocks: Iterable[Block]) -> Matrix:
        (block,) = blocks
        return block.values

    def merge(self, total: Matrix, part: Matrix) -> Matrix:
        raise AssertionError("one block needs no merging")


class CrossProducts(ABC):
    """The centred cross-products Z'Z of the columns in use, in stored units.

    With covariates, Z is the residuals.
    """

    dense_probes_cost_two: bool

    def __init__(self, runner: Runner, means: Means, squares: Floats, how: Sketching) -> None:
        self.runner, self.means, self.design = runner, means, how.design
        table = runner.table
        self.in_use = means.in_use(how.missing)
        self.effects = Effects.of(means.covariates, self.in_use) if means.covariates else None
        self.squares = residual_squares(means, squares[self.in_use], self.in_use, table.dtype)
        self.size = np.sqrt(self.squares / max(means.n_samples, 1))
        self.sparse = all(storage.density is not None for storage in table.storages)
        raw_size = np.sqrt(squares[self.in_use] / max(means.n_samples, 1))
        cancels = self.sparse and ((self.size > 0) & (raw_size > 3 * self.size)).any()
        self.dtype = table.dtype if _in_range(self.size) and not cancels else np.dtype(np.float64)
        origin = means.mean[self.in_use].astype(self.dtype)
        if self.sparse:
            origin[np.abs(origin) <= raw_size] = 0  # leaves mostly empty columns sparse
        remainder = (means.origin[self.in_use] - origin) + means.offset[self.in_use]
        self.shift = Shift(origin, remainder, bool((means.count[self.in_use] < table.n_rows).any()))

    @abstractmethod
    def nominated(self) -> tuple[Index, Floats]:
        """The working set that the first pass has gathered, and Z'Z on it."""

    @abstractmethod
    def survey(self, scale: Floats, vectors: Floats, max_rank: int) -> Survey:
        """Of the scaled products D Z'Z D. If it takes a pass, that measures `vectors` too."""

    @abstractmethod
    def recall(self, vectors: Floats) -> Floats | None:
        """Z'Z `vectors`, if the survey has given that."""

    @abstractmethod
    def probe(self, vectors: Floats, subset: Index) -> tuple[Floats, Floats]:
        """Z'Z `vectors`, and Z'Z on the subset. `vectors` is overwritten."""

    def centred_data(self) -> Floats:
        """Z itself, in float64, for a table that is in memory."""
        table = self.runner.table
        (samples,) = table.samples.whole()
        block = table.read((samples, table.band(self.in_use)), Scratch())
        block = block if isinstance(block, np.ndarray) else block.toarray()
        values: Floats = shifted(block, self.shift.origin.astype(float), Scratch())
        if self.design and self.effects:
            self.effects.subtract(values, self.design)
        values -= self.shift.fill(values).mean(axis=0)
        return values

    def _model_dtype(self, scale: Floats) -> np.dtype[np.floating]:
        """Weights can take out of float32's range what was within it."""
        largest = (self.size * scale).max(initial=0, keepdims=True)
        return self.dtype if _in_range(largest) else np.dtype(np.float64)

    def _columns(self, features: Index | None = None) -> Index | None:
        if features is not None:
            return self.in_use[features]
        return None if len(self.in_use) == self.runner.table.n_columns else self.in_use

    def _normalised(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Vectors whose scores are near 1, in the blocks' precision, and the factors taken out."""
        vectors[self.size == 0] = 0
        lengths = np.sqrt(np.einsum("ij,ij,i->j", vectors, vectors, self.size**2))
        lengths[lengths == 0] = 1
        vectors /= lengths
        return vectors.astype(self.dtype, copy=False), lengths


def _in_range(sizes: Floats) -> bool:
    sizes = sizes[sizes > 0]
    return bool(((sizes > FLOAT32_RANGE[0]) & (sizes < FLOAT32_RANGE[1])).all())
