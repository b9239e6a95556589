"""A call leaves the process's settings as it found them, and no unfinished file on the disk."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask.array
import numpy as np
import pytest
from helpers import planted, stored
from threadpoolctl import threadpool_info, threadpool_limits

import dask_spca as spca
from dask_spca.cli import main

# Runs the command, and sends itself a signal while zarr has more of the output to write.
SIGNALLED = """
import itertools, os, sys, time
from dask_spca.cli import main

number, *line = sys.argv[1:]
steps = itertools.count(1)

def send(event, arguments):
    if event == "os.mkdir" and ".new-" in str(arguments[0]) and next(steps) >= 12:
        if next(sent) == 0:
            os.kill(os.getpid(), int(number))
        time.sleep(0.05)

sent = itertools.count()
sys.addaudithook(send)
sys.exit(main(line))
"""


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


def test_blas_has_its_threads_again_after_fits_and_scores(tmp_path):
    path = stored(tmp_path / "x.zarr", planted(40_000), (100, 24))

    def work(_):
        spca.transform(spca.fit(path, n_nonzero=4), path).compute()

    with threadpool_limits(2), dask.config.set(num_workers=4), ThreadPoolExecutor(2) as pool:
        work(0)
        assert blas_threads() == {2}
        list(pool.map(work, range(4)))
        assert blas_threads() == {2}


def test_a_users_limit_on_blas_is_never_raised():
    seen, data = set(), dask.array.from_array(planted())
    data = data.map_blocks(lambda block: seen.update(blas_threads()) or block, meta=planted(0))
    with threadpool_limits(1), dask.config.set(num_workers=4):
        spca.fit(data)
    assert seen == {1}


def test_a_program_that_calls_the_command_keeps_its_garbage_collector(tmp_path):
    frozen = gc.get_freeze_count()
    assert main(["plan", stored(tmp_path / "x.zarr", planted(), (50, 24))]) == 0
    assert gc.isenabled()
    assert gc.get_freeze_count() <= frozen


def test_sparse_data_needs_no_place_for_numbas_cache(monkeypatch):
    pytest.importorskip("numba")
    from scipy.sparse import random_array

    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    monkeypatch.delitem(sys.modules, "dask_spca.reductions.sparse_loops", raising=False)
    matrix = random_array((20_000, 400), density=0.1, rng=np.random.default_rng(0), format="csr")
    with dask.config.set(scheduler="synchronous"):
        found = spca.covariance(matrix).matrix
    assert "dask_spca.reductions.sparse_loops" in sys.modules
    np.testing.assert_allclose(found, np.cov(matrix.toarray().T), atol=1e-12)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_unfinished_output_stays(name, tmp_path):
    number, path = getattr(signal, name), stored(tmp_path / "x.zarr", planted(), (50, 24))
    line = ["fit", path, "-o", str(tmp_path / "out.zarr")]
    done = subprocess.run(
        [sys.executable, "-c", SIGNALLED, str(int(number)), *line],
        capture_output=True,
        timeout=120,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert done.returncode in (128 + number, -number)
    if name == "SIGKILL":
        assert list(tmp_path.glob(".out.zarr.new-*"))
        assert main(line) == 0
    assert not list(tmp_path.glob(".*"))


def test_a_write_that_is_still_going_is_not_taken_for_a_leftover(tmp_path):
    from dask_spca._util.files import replaced_atomically

    with replaced_atomically(tmp_path / "out") as slow:
        slow.write_text("slow")
        with replaced_atomically(tmp_path / "out") as quick:
            quick.write_text("quick")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out", "slow")]
