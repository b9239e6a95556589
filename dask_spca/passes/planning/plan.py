"""The planner's answer."""

from dataclasses import dataclass, field
from typing import Literal

from dask.utils import format_bytes

from dask_spca._util.arrays import Index
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.schedule import Schedule
from dask_spca.passes.planning.scouting import SCOUTED

USUAL_PASSES = 3


@dataclass(frozen=True)
class Plan:
    """How a fit will run. Sizes are in bytes; print it for a summary."""

    route: Route
    schedule: Schedule
    shape: tuple[int, int]
    pass_bytes: int
    seconds: float  # estimated, on one core
    reason: str = ""
    n_probes: int = 0
    working_set: int = 0
    n_searched: int = 20_000  # features in the first search on the model
    n_whole: int = 0  # columns that the first pass may hold: of the covariance, or of the data
    fallback: Schedule | None = None  # the full route's, taken if the scout's answer is in doubt
    kept_bytes: int = 0
    solving_bytes: int = 0  # between passes
    base_bytes: int = 0
    sea: Index | None = field(default=None, repr=False, compare=False)  # see `Workload`
    # The pass that `highly_variable` and `clip` take first.
    summary: "Plan | None" = field(default=None, repr=False)

    @property
    def method(self) -> Literal["covariance", "reduced"]:
        return "covariance" if self.route == Route.FULL else "reduced"

    @property
    def keep(self) -> bool:
        return self.route in (Route.KEPT, Route.FACTORED)

    @property
    def passes(self) -> int:
        """Exact for the full covariance and for kept data; otherwise the usual number."""
        return self._own_passes + (self.summary is not None)

    @property
    def _own_passes(self) -> int:
        if self.fallback:
            return 1 if self.n_whole else 2
        return 1 if self.route == Route.FULL or self.keep else USUAL_PASSES

    @property
    def bytes_to_read(self) -> int:
        reads = self._own_passes + SCOUTED * (self.route == Route.BY_ROWS)
        own = reads * self.pass_bytes * (1 if self.keep else self.schedule.rereads)
        return int(own) + (self.summary.bytes_to_read if self.summary else 0)

    @property
    def peak_memory(self) -> int:
        schedules = filter(None, (self.schedule, self.fallback))
        own = self.kept_bytes + max(*(one.working_bytes for one in schedules), self.solving_bytes)
        return self.base_bytes + max(own, self.summary.peak_memory if self.summary else 0)

    def __str__(self) -> str:
        schedule = self.schedule
        passes = str(self.passes) if self._own_passes == 1 else f"usually {self.passes}"
        if self.route == Route.BY_ROWS:
            passes = f"usually {self.passes}, after a scout of a tenth of the samples"
        if self.keep:
            passes += ", after which the data stays in memory"
        elif schedule.rereads > 1:
            passes += f", rereading each chunk about {schedule.rereads:.0f} times to stay in memory"
        rows = {
            "data": "{:,} samples x {:,} features".format(*self.shape),
            "route": f"{self.method} ({self.reason})",
            "passes": passes,
            "bytes to read": f"{format_bytes(self.bytes_to_read)} decoded",
            "tasks": f"{schedule.n_tasks} a pass, {schedule.concurrency} at a time per process",
            "peak memory": f"{format_bytes(self.peak_memory)} per process",
        }
        return "\n".join(f"{name:<14}{value}" for name, value in rows.items())
