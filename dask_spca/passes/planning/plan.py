"""The planner's answer."""

import math
from dataclasses import dataclass, field
from typing import Literal

from dask.utils import format_bytes

from dask_spca._util.arrays import Index
from dask_spca.passes.planning.costs import Route
from dask_spca.passes.planning.schedule import Schedule
from dask_spca.passes.planning.scouting import SCOUTED

USUAL_PASSES = 3


@dataclass(frozen=True)
class Halves:
    """How the halves of `resamples` are fitted."""

    count: int
    each: "Plan | None" = None  # None where they are merged from the folds of the fit's own pass
    together: int = 0  # how many share their passes; 0 where the data is held in memory
    held_bytes: int = 0

    @property
    def passes(self) -> int:
        """Each group's last one measures every half's loadings on the other half."""
        if self.each is None or not self.together:
            return int(self.each is not None)
        measuring = self.each.route != Route.FULL
        return math.ceil(self.count / self.together) * (self.each.passes + measuring)

    @property
    def bytes_to_read(self) -> int:
        if self.each is None:
            return 0
        # Each half has a scout of its own.
        scouts = self.count / 2 * SCOUTED * (self.each.route == Route.BY_ROWS)
        rereads = self.each.schedule.rereads if self.together else 1
        return int((self.passes + scouts) * rereads * self.each.pass_bytes)

    @property
    def peak_memory(self) -> int:
        return self.held_bytes + max(self.together, 1) * self.each.peak_memory if self.each else 0

    def __str__(self) -> str:
        if self.each is None:
            return f"{self.count} fits, from folds that the one pass keeps apart"
        if not self.together:
            return f"{self.count} fits in memory, after 1 of those passes"
        return f"{self.count} fits, {self.together} at a time, in {self.passes} of those passes"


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
    halves: Halves | None = field(default=None, repr=False)

    @property
    def method(self) -> Literal["covariance", "reduced"]:
        return "covariance" if self.route == Route.FULL else "reduced"

    @property
    def keep(self) -> bool:
        return self.route in (Route.KEPT, Route.FACTORED)

    @property
    def passes(self) -> int:
        """Exact for the full covariance and for kept data; otherwise the usual number."""
        return self._own_passes + sum(other.passes for other in self._others)

    @property
    def _others(self) -> "list[Plan | Halves]":
        return [other for other in (self.summary, self.halves) if other]

    @property
    def _own_passes(self) -> int:
        if self.fallback:
            return 1 if self.n_whole else 2
        return 1 if self.route == Route.FULL or self.keep else USUAL_PASSES

    @property
    def bytes_to_read(self) -> int:
        reads = self._own_passes + SCOUTED * (self.route == Route.BY_ROWS)
        own = reads * self.pass_bytes * (1 if self.keep else self.schedule.rereads)
        return int(own) + sum(other.bytes_to_read for other in self._others)

    @property
    def peak_memory(self) -> int:
        schedules = filter(None, (self.schedule, self.fallback))
        own = self.kept_bytes + max(*(one.working_bytes for one in schedules), self.solving_bytes)
        return self.base_bytes + max([own, *(other.peak_memory for other in self._others)])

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
            **({"resamples": self.halves} if self.halves else {}),
            "bytes to read": f"{format_bytes(self.bytes_to_read)} decoded",
            "tasks": f"{schedule.n_tasks} a pass, {schedule.concurrency} at a time per process",
            "peak memory": f"{format_bytes(self.peak_memory)} per process",
        }
        return "\n".join(f"{name:<14}{value}" for name, value in rows.items())
