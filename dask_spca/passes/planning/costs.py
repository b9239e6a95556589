"""The routes, and the rates and sizes by which the planner chooses among them."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Route(StrEnum):
    FULL = auto()  # one pass forms the covariance; all the others are reduced
    BY_ROWS = auto()  # several passes over blocks of rows
    BY_COLUMNS = auto()  # several passes over bands of columns
    KEPT = auto()  # the data is read once, and the passes run in memory
    FACTORED = auto()  # the kept data has so few rows that it is its own factor of the covariance


@dataclass(frozen=True)
class Costs:
    """A test passes its own with `dask.config.set(spca_costs=...)`."""

    routes: tuple[Route, ...] = tuple(Route)
    # Rates of one core, per second. Only their ratios decide anything.
    read_rate: float = 7e8  # decoded bytes
    sweep_rate: float = 4e9  # bytes through a few elementwise operations
    float32_rate: float = 9e10  # floating-point operations
    sparse_rate: float = 4e9  # the same, between a sparse and a dense matrix
    merge_rate: float = 5e8  # bytes of a task's result that are made, moved and merged
    matrix_seconds: float = 2e-8  # per entry of a full covariance, to merge and solve it
    scout_seconds: float = 0.07  # to solve on a scout and check its answer
    worth_sharing: float = 0.02  # seconds of work
    block_bytes: int = 2**24  # stays in cache between decoding and multiplying
    scores_per_task: int = 2**20  # at most, in `transform`
    most_cells: int = 2**62  # of a block
    n_tasks: int | None = None  # of a pass; else as many as are worth merging
    probe_choices: tuple[int, ...] = (96, 64, 48, 32, 24, 16)
    whole_cells: int = 2**24  # of the columns of the covariance that a survey forms
    working_set: int = (
        2000  # for few components; half of it misses clusters of rare words in scaled text
    )
