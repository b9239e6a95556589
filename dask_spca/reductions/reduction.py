"""What every kind of pass has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

from dask_spca._util.arrays import Index, Matrix
from dask_spca._util.packing import flattened, rebuilt


@dataclass(frozen=True)
class Block:
    """Some of a table's values. Their buffer is reused for the next block."""

    values: Matrix
    rows: Index
    columns: Index | range


@dataclass(frozen=True)
class Sizes:
    """What the memory of a pass depends on."""

    n_rows: int
    width: int
    itemsize: int
    density: float | None  # of sparse data
    missing: str
    n_probes: int = 0
    n_measured: int = 0  # vectors of a later pass, whose products are float64
    working_set: int = 0
    n_whole: int = 0  # columns of the covariance that a survey forms
    n_covariates: int = 0


class Memory(NamedTuple):
    """The bytes that a pass needs besides its blocks."""

    total: float  # of one task's total, and of the merged one
    task: float = 0  # temporaries of a running task
    shared: float = 0  # held once per process


def covariate_bytes(sizes: Sizes) -> tuple[float, float]:
    """Of the sums with the covariates, and of fitting them to a piece and merging that."""
    sums = 8.0 * sizes.n_covariates * (sizes.width + sizes.n_covariates)
    return sums, 5 * sums + 48.0 * sizes.n_covariates * min(sizes.n_rows, 4096)


class Reduction[Total](ABC):
    """A kind of pass. Each task folds its blocks, and the totals are merged in order."""

    state: ClassVar[type]  # of a total: a dataclass of arrays, which a checkpoint can hold

    @abstractmethod
    def fold(self, blocks: Iterable[Block]) -> Total: ...

    @abstractmethod
    def merge(self, total: Total, part: Total) -> Total:
        """Both together. `total` may be overwritten."""

    def finish(self, total: Total) -> Total:
        """The last step, on the total of all blocks."""
        return total

    def restored(self, saved: Any) -> Total:
        """A total from the fields that a checkpoint holds."""
        return cast(Total, rebuilt(self.state, flattened(saved)))

    @staticmethod
    def memory(sizes: Sizes) -> Memory:
        return Memory(0)
