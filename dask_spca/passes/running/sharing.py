"""Runs several fits side by side, each on its own folds of the rows, so that they share passes."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import reduce
from queue import SimpleQueue
from typing import Any, cast

import numpy as np

from dask_spca._util.arrays import Index
from dask_spca.passes.planning.schedule import Schedule
from dask_spca.passes.running.run import Runner
from dask_spca.reductions import Reduction
from dask_spca.reductions.folds import Folds, Member, SharedPass
from dask_spca.table import Box


@dataclass(frozen=True)
class _Wish:
    """A pass that one fit is waiting for."""

    member: Member
    schedule: Schedule
    boxes: Sequence[Box]
    total: Future[Any] = field(default_factory=Future)


class Sharing:
    """Each fit has a thread. Once all of them wait for a pass, one pass serves them all."""

    def __init__(self, runner: Runner, folds: Folds) -> None:
        self.runner, self._folds = runner, folds
        self._wishes: SimpleQueue[_Wish | None] = SimpleQueue()  # None from a fit that has ended
        self._abandoned: Future[None] = Future()

    def runner_of(self, folds: tuple[int, ...], schedule: Schedule) -> Runner:
        """To be used within `map`. Its table has only the rows of these folds."""
        table = self.runner.table
        kept = np.zeros(np.prod(table.samples.shape), bool)
        kept[table.sample_numbers[self._folds.mask(folds)]] = True
        own = replace(table, kept=kept)
        return _Waiting(own, schedule, self.runner.resources, sharing=self, folds=folds)

    def map[T](self, calls: Sequence[Callable[[], T]]) -> list[T]:
        with ThreadPoolExecutor(len(calls)) as pool:
            try:
                ends = [pool.submit(call) for call in calls]
                for end in ends:
                    end.add_done_callback(lambda _: self._wishes.put(None))
                active = len(calls)
                while wishes := list(filter(None, (self._wishes.get() for _ in range(active)))):
                    for end in filter(Future.done, ends):
                        end.result()
                    active = len(wishes)
                    self._grant(sorted(wishes, key=lambda wish: wish.member.folds))
                    del wishes
                return [end.result() for end in ends]
            except BaseException:
                self._abandoned.set_result(None)
                raise

    def wait_for(self, wish: _Wish) -> Any:
        self._wishes.put(wish)
        if wish.total not in wait([wish.total, self._abandoned], None, FIRST_COMPLETED).done:
            raise InterruptedError("The pass was abandoned.")
        return wish.total.result()

    def _grant(self, wishes: list[_Wish]) -> None:
        alike: dict[Any, list[_Wish]] = {}
        for wish in wishes:
            alike.setdefault((id(wish.schedule), repr(wish.boxes)), []).append(wish)
        for group in alike.values():
            members = tuple(wish.member for wish in group)
            wanted = [member.columns for member in members if member.columns is not None]
            columns = reduce(np.union1d, wanted) if len(wanted) == len(members) else None
            self.runner.schedule = group[0].schedule
            totals = self.runner.run(SharedPass(self._folds, members), columns, group[0].boxes)
            for wish, total in zip(group, totals, strict=True):
                wish.total.set_result(total)


@dataclass(kw_only=True)
class _Waiting(Runner):
    sharing: Sharing
    folds: tuple[int, ...]

    def run[T](
        self, reduction: Reduction[T], columns: Index | None = None, boxes: Sequence[Box] = ()
    ) -> T:
        self.count += 1
        self.scouted += bool(boxes)
        wish = _Wish(Member(reduction, self.folds, columns), self.schedule, boxes)
        return cast(T, self.sharing.wait_for(wish))
