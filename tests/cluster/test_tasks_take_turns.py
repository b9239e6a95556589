"""On a local scheduler, tasks start and are merged in order, and few are ever held at once."""

import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import dask
import pytest
from dask.callbacks import Callback
from dask.task_spec import Task
from helpers import assert_exact
from rigs import N_CHUNKS, PATIENCE, route_store, small_tasks

import dask_spca as spca
from dask_spca.passes.planning.resources import Resources
from dask_spca.passes.running.locally import run_locally
from dask_spca.table import Table


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
def test_no_task_overtakes_an_earlier_one(scheduler):
    """One that is overtaken later runs alone, while the other cores wait for its turn."""
    started, collected, held = [], [], []

    def start(key, *_):
        if key[0] == "fold":
            started.append(key[1])
            held.append(len(started) - len(collected))

    with dask.config.set(scheduler=scheduler), Callback(pretask=start):
        tasks = [Task(("fold", i), abs, i) for i in range(40)]
        run_locally(Resources.active(None), 3, {}, tasks, collected.append)
    assert started == collected == list(range(40))
    assert max(held) <= 3


def test_a_failure_stops_the_tasks_that_are_running(stores, site):
    _, name, options = route_store(stores, "covariance")
    other_started, failed = threading.Event(), threading.Event()

    def fail_the_first_task(key, headers):
        if "Range" in headers:  # only a look at the file's stamp
            return None
        if key.endswith("/c/0/0"):
            other_started.wait(PATIENCE)
            return 403
        if key.endswith(f"/c/{N_CHUNKS // 2}/0"):
            other_started.set()
            failed.wait(PATIENCE)
        return None

    site.on_request = fail_the_first_task
    with dask.config.set(pool=(pool := ThreadPoolExecutor(2))), pool:
        with small_tasks(2), pytest.raises(OSError, match="403"):
            spca.fit(f"{site.url}/{name}", **options)
        failed.set()
    assert len(site.reads) < N_CHUNKS / 4


def test_a_task_that_fails_leaves_no_reader_behind(stores, site, monkeypatch):
    """If the garbage collector ended it, it might do so on the thread that the reader waits for."""
    _, name, options = route_store(stores, "covariance")
    readers, read = set(), Table.read

    def noted(*arguments):
        readers.add(threading.current_thread())
        return read(*arguments)

    def fail(_, blocks):
        next(blocks)
        raise ArithmeticError("in the first block")

    monkeypatch.setattr(Table, "read", noted)
    monkeypatch.setattr("dask_spca.reductions.moments.MomentsPass.fold", fail)
    with small_tasks(1), dask.config.set(scheduler="synchronous"):
        with pytest.raises(ArithmeticError) as kept:
            spca.fit(f"{site.url}/{name}", **options)
        readers.discard(threading.current_thread())
    assert kept.traceback  # which holds the task's frames
    assert {reader.is_alive() for reader in readers} == {False}


def test_a_pool_of_processes_gives_the_same_result(stores):
    values, name, options = route_store(stores, "covariance")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool, dask.config.set(scheduler=pool):
        assert_exact(spca.fit(stores / name, **options), values, rtol=1e-9)


def test_the_multiprocessing_scheduler_gives_the_same_result(stores):
    values, name, options = route_store(stores, "covariance")
    with dask.config.set(scheduler="processes", num_workers=1), small_tasks(4):
        assert_exact(spca.fit(stores / name, **options), values, rtol=1e-9)
