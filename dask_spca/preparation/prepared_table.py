"""A table whose blocks are normalised, logged, clipped and filled as they are read."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from dask_spca._util.arrays import Floats, Index, Matrix
from dask_spca._util.scratch import Scratch
from dask_spca.preparation import steps
from dask_spca.preparation.logarithm import log1p
from dask_spca.reductions.covariates import Design
from dask_spca.table import Band, Region, Table


@dataclass(frozen=True)
class Steps:
    """In the order in which they apply. Arrays cover all features, selected or not."""

    counts: bool = False  # a negative value is an error
    normalise: bool = False
    log: bool = False
    bounds: Floats | None = None  # the lowest and the highest value of each feature
    gap_fit: tuple[Design, Floats] | None = None  # a design with an intercept, and its coefficients


@dataclass(frozen=True)
class PreparedTable(Table):
    """Its blocks are in real units, since a logarithm cannot be unpacked afterwards."""

    steps: Steps = field(default_factory=Steps)

    @classmethod
    def over(cls, table: Table, **changes: object) -> "PreparedTable":
        """`table` with these `Steps`, beside any that it has."""
        own = {each.name: getattr(table, each.name) for each in fields(Table)}
        earlier = table.steps if isinstance(table, PreparedTable) else Steps()
        return cls(**own, steps=replace(earlier, **changes))  # type: ignore[arg-type]

    @property
    def needs_whole_rows(self) -> bool:
        return self.steps.normalise

    def packing(self) -> tuple[Floats, Floats]:
        return np.ones(self.n_columns), np.zeros(self.n_columns)

    def band(self, columns: Index | None = None) -> Band:
        if not self.steps.normalise:
            return super().band(columns)
        wanted = range(self.n_columns) if columns is None else columns
        return Band(wanted, self._stored.band().tiles)

    def bands(self, width: int, columns: Index | None = None) -> list[Band]:
        return [self.band(columns)] if self.steps.normalise else super().bands(width, columns)

    def read(self, region: Region, scratch: Scratch) -> Matrix:
        (samples, band), todo = region, self.steps
        features = self.features_of(np.asarray(band.columns))
        read = np.arange(self._stored.n_columns) if todo.normalise else features
        block = super().read((samples, replace(band, columns=read)), scratch)
        block = steps.unpacked(block, self._units[:, read], self.dtype, scratch)
        if todo.counts:
            steps.require_counts(block)
        if todo.normalise:
            block = steps.normalised(block, features, scratch)
        if todo.log:
            block = steps.mapped(log1p, block, scratch)
        if todo.bounds is not None:
            block = steps.clipped(block, todo.bounds[:, features], scratch)
        if todo.gap_fit:
            design, coefficients = todo.gap_fit
            rows = design[self.rows_in(samples)]
            block = steps.imputed(block, rows, coefficients[:, features], scratch)
        return block

    @cached_property
    def _stored(self) -> Table:
        return Table(self.parts, self.dtype)

    @cached_property
    def _units(self) -> Floats:
        return np.array(self._stored.packing())
