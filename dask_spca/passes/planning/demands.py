"""The time and the memory that each route's passes need, besides their blocks."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dask_spca._util.arrays import Index
from dask_spca.options import SolverOptions
from dask_spca.passes.planning.blocks import density, stored_bytes
from dask_spca.passes.planning.costs import Costs, Route
from dask_spca.passes.planning.plan import USUAL_PASSES
from dask_spca.passes.planning.schedule import Demand, Schedule
from dask_spca.passes.planning.scouting import SCOUTED
from dask_spca.reductions import Missing, MomentsPass
from dask_spca.reductions.centring import PIECE_ROWS
from dask_spca.reductions.probes import ColumnProbePass, RowProbePass
from dask_spca.reductions.products import gram_cost, worth_numba
from dask_spca.reductions.reduction import Memory, Reduction, Sizes
from dask_spca.reductions.sketch import ColumnSketchPass
from dask_spca.reductions.survey import SurveyPass
from dask_spca.table import Table

_NUMBA_BYTES = {False: 150 * 10**6, True: 65 * 10**6}  # by whether it is imported already
_GUESSED_SIZE = 20
_CLEAR_PROBES = 24  # of a survey after a scout that has no doubts
_ROW_BYTES = 48  # a block's row numbers and pointers, and their copies


@dataclass(frozen=True)
class Workload:
    """What is to be planned."""

    table: Table
    missing: Missing
    fits: Sequence[SolverOptions]  # none for a covariance alone
    durable: bool  # it writes checkpoints
    sea: Index | None = None  # the only columns that can be complete, if a sample has shown them
    n_covariates: int = 0
    stand_ins: bool = False  # the columns are yet to be chosen

    @property
    def may_peek(self) -> bool:
        """Whether one sample can show which columns will be in use."""
        return self.missing != "mean" and not self.stand_ins

    @property
    def n_components(self) -> int:
        return sum(options.count for options in self.fits)

    @property
    def certified(self) -> bool:
        return any(options.certify for options in self.fits)

    @property
    def checkable(self) -> bool:
        """Whether a survey could show that no feature outside a working set matters."""
        return all(options.by_variance_alone for options in self.fits)

    @property
    def support(self) -> int:
        """The non-zero loadings of the largest fit, with a guess where their number is free."""
        return max(
            (one.panel or sum(one.sizes(self.width))) if one.sized else _GUESSED_SIZE * one.count
            for one in self.fits
        )

    @property
    def width(self) -> int:
        return self.table.n_columns if self.sea is None else len(self.sea)


def reading_seconds(table: Table, costs: Costs) -> float:
    resident = all(storage.resident for storage in table.storages)
    return 0 if resident else stored_bytes(table) / costs.read_rate


def _sweeping_seconds(table: Table, costs: Costs) -> float:
    return reading_seconds(table, costs) + stored_bytes(table) / costs.sweep_rate


def _gram_seconds(table: Table, costs: Costs, width: int) -> float:
    dense = table.n_rows * float(width) ** 2
    share = density(table)
    operations = dense if share is None else min(gram_cost(dense * share**2, dense).values())
    return operations * table.dtype.itemsize / 4 / costs.float32_rate


def _numba_bytes(table: Table, width: int) -> int:
    per_row = width * (density(table) or 0)
    needed = worth_numba(table.n_rows * per_row**2, table.n_rows * per_row)
    return _NUMBA_BYTES["numba" in sys.modules] * needed


def _piece_bytes(work: Workload) -> float:
    """A shifted copy of some rows, where the block cannot be shifted in place."""
    table = work.table
    if density(table) is not None:
        return 2**25
    in_place = all(
        not s.resident and not s.computed and s.dtype == table.dtype for s in table.storages
    )
    cells = min(PIECE_ROWS * table.n_columns, table.n_rows * table.n_columns, 2**25)
    # Taking land or gaps out of a piece makes a copy too, and a mask.
    thinned = work.sea is not None or work.missing != "raise"
    return cells * (table.dtype.itemsize * (thinned + (not in_place)) + thinned)


def _sizes(work: Workload, width: int, *reduced: int) -> Sizes:
    table = work.table
    sizes = Sizes(table.n_rows, width, table.dtype.itemsize, density(table), work.missing, *reduced)
    return replace(sizes, n_covariates=work.n_covariates)


def _memory(passes: list[type[Reduction[Any]]], sizes: Sizes) -> Memory:
    """Enough for each of a route's passes."""
    return Memory(*map(max, zip(*(kind.memory(sizes) for kind in passes), strict=True)))


def full_demand(work: Workload, costs: Costs) -> Demand:
    table, width = work.table, work.width
    seconds = _sweeping_seconds(table, costs) + _gram_seconds(table, costs, width)
    total, task, shared = _memory([MomentsPass], _sizes(work, width))
    rows = PIECE_ROWS if width > 512 and density(table) is None else 1
    shared += _numba_bytes(table, width)
    return Demand(seconds, total, task + _piece_bytes(work), shared, rows, _ROW_BYTES)


def pass_seconds(table: Table, costs: Costs, demand: Demand, schedule: Schedule) -> float:
    """Of one pass, with what rereading and small blocks add."""
    sweeps = len(schedule.samples) * demand.result_bytes / costs.sweep_rate
    return demand.seconds + (schedule.rereads - 1) * reading_seconds(table, costs) + sweeps


def _vector_seconds(work: Workload, costs: Costs) -> float:
    """To multiply the data by one vector."""
    size, share = work.table.dtype.itemsize, density(work.table)
    each = size / 4 / costs.float32_rate if share is None else share / costs.sparse_rate
    return 2.0 * work.table.n_rows * work.width * each


def whole_columns(work: Workload, costs: Costs) -> int:
    """How many columns of the covariance cost a survey less than a second pass would."""
    table = work.table
    quick = _sweeping_seconds(table, costs) / max(_vector_seconds(work, costs), 1e-12)
    count = min(int(quick), table.n_rows // 16, costs.whole_cells // table.n_columns)
    return min(count, 3 * work.support) if count >= work.support else 0


def scouted_seconds(work: Workload, costs: Costs, probes: int, whole: int) -> float:
    """Of all the passes of a fit by rows, if the scout is right and has no doubts."""
    table, sweep = work.table, _sweeping_seconds(work.table, costs)
    vector, share = _vector_seconds(work, costs), 2 * table.samples.largest / table.n_rows
    seconds = max(share, SCOUTED) * (sweep + 2 * probes * vector)
    seconds += sweep + 2 * _CLEAR_PROBES * vector
    if whole:
        return seconds + 1.1 * work.support * vector
    measuring = sweep + 6 * work.n_components * vector
    return seconds + measuring + _gram_seconds(table, costs, 2 * work.support)


def reduced_demand(
    work: Workload, costs: Costs, route: Route, probes: int, subset: int, whole: int
) -> Demand:
    """Of one pass, on average; the model and the solver are held beside it."""
    table, width = work.table, work.table.n_columns
    size, share = table.dtype.itemsize, density(table)
    # A fit multiplies by its probes about three times over, and forms two working sets.
    seconds = _sweeping_seconds(table, costs) + probes * _vector_seconds(work, costs)
    seconds += 2 * _gram_seconds(table, costs, subset) / USUAL_PASSES
    measured = 3 * work.n_components + 3
    model = (
        width * (2 * size * probes + 20 * measured + 24 * work.n_covariates + 100)
        + 24.0 * subset**2
    )
    model += _numba_bytes(table, width)
    # On noise, a share of the variance takes supports that span much of the table.
    model += 80 * width * sum(one.count for one in work.fits if one.by_variance)
    sizes = _sizes(work, width, probes, measured, subset, whole and whole + _CLEAR_PROBES)
    if route == Route.BY_COLUMNS:
        total, task, shared = _memory([ColumnSketchPass, ColumnProbePass], sizes)
        return Demand(seconds, total, task, shared + model)
    total, task, shared = _memory([SurveyPass, RowProbePass], sizes)
    model += width * sizes.n_whole * (16 + size)
    # Each block sweeps over the whole result, so it should be no smaller.
    rows = 2 * max(probes, 2 * whole) if share is None else probes / (4 * max(share, 1e-9))
    # Dense blocks are multiplied in pieces. A sparse one has signs or scores for all its rows.
    per_row = _ROW_BYTES + (0 if share is None else probes * (3 * size + 1))
    return Demand(seconds, total, task + _piece_bytes(work), shared + model, int(rows), per_row)


def summary_demand(table: Table, costs: Costs, per_column: float) -> Demand:
    """Of a pass that prepares for the others, and gives so many bytes for each column."""
    total = per_column * table.n_columns
    return Demand(
        2 * _sweeping_seconds(table, costs), total, 2 * total + 2**25, row_bytes=_ROW_BYTES
    )


def scores_demand(table: Table, costs: Costs, n_components: int) -> Demand:
    """Of `transform`, which shifts a dense block in float64 and marks its gaps."""
    width = min(table.n_columns, costs.block_bytes // max(table.samples.largest, 1))
    per_row = 10 * width * (density(table) is None) + 32 * n_components + _ROW_BYTES
    return Demand(
        _sweeping_seconds(table, costs),
        8 * min(costs.scores_per_task, table.n_rows * n_components) + 1,
        0,
        row_bytes=per_row,
    )
