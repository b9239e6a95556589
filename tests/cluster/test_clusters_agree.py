"""`dask scheduler` and `dask worker` processes give the local result, whatever befalls them."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted, stored
from rigs import (
    N_CHUNKS,
    PATIENCE,
    ROUTES,
    SPARSITY,
    Cluster,
    Site,
    assert_clean,
    command,
    eventually,
    process,
    route_store,
    small_tasks,
)
from scipy import sparse

import dask_spca as spca
from dask_spca.passes.running import on_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def client(cluster):
    """Of exactly two workers. Tests that kill or add one leave the next test to make up for it."""
    living = [name for name, worker in cluster.workers.items() if worker.poll() is None]
    for name in living[2:]:
        cluster.kill(name)
    names = {*living[:2], *(cluster.add_worker() for _ in range(2 - len(living)))}
    with cluster.client() as connected:
        eventually(lambda: worker_names(connected) == names)
        yield connected
        if cluster.scheduler.poll() is None:
            assert_clean(connected)


def worker_names(client):
    return {worker["name"] for worker in client.scheduler_info()["workers"].values()}


def folds(client, state):
    """By each worker's name, how many of the tasks that read blocks are in this state there."""

    def count(dask_worker):
        tasks = list(dask_worker.state.tasks.values())
        return dask_worker.name, sum("spca-fold" in str(t.key) and t.state == state for t in tasks)

    return dict(client.run(count).values())


def locally(function, *arguments, **options):
    with dask.config.set(scheduler="threads"):
        return function(*arguments, **options)


@contextmanager
def held(site, at_read, function, *arguments, **options):
    """A call in the background, which gets no chunk from the Nth on until the context ends."""
    reached, release, first = threading.Event(), threading.Event(), len(site.reads) + at_read

    def hold(count):
        if count >= first:
            reached.set()
            release.wait(PATIENCE)

    site.on_read = hold
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(function, *arguments, **options)
        try:
            eventually(lambda: reached.is_set() or (call.done() and call.result()))
            yield call
        finally:
            release.set()


@pytest.mark.parametrize("route", ROUTES)
def test_two_workers_give_the_local_result(route, client, stores):
    values, name, options = route_store(stores, route)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    with small_tasks():
        result = spca.fit(stores / name, **options)
        assert_same_fit(result, locally(spca.fit, stores / name, **options), 1e-9)
    assert_exact(result, values, rtol=1e-9)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > before[worker] for worker in before)


@pytest.mark.parametrize("method", ["auto", "reduced"])
@pytest.mark.parametrize(
    "kind", ["path", "anomalies", "dask", "persisted", "rechunked", "numpy", "sparse"]
)
def test_every_kind_of_input_gives_the_local_result(kind, method, client, tmp_path):
    path = stored(tmp_path / "x.zarr", ocean(), (12, 3, 4))
    sst, matrix = xr.open_zarr(path, consolidated=False).sst, da.from_array(planted(), (40, 10))
    data = {
        "path": lambda: path,
        "anomalies": lambda: sst - sst.mean("time"),
        "dask": lambda: matrix * 2,
        "persisted": matrix.persist,
        "rechunked": lambda: (matrix + 1).rechunk((300, 3), method="p2p"),
        "numpy": planted,
        "sparse": lambda: sparse.csr_array(np.maximum(planted(mean=0), 0)),
    }[kind]()
    values = ocean() if kind == "path" else dask.compute(data)[0]
    result = spca.fit(data, method=method, **SPARSITY)
    assert_exact(result, values)
    assert_same_fit(result, locally(spca.fit, values, method=method, **SPARSITY))
    np.testing.assert_allclose(
        spca.transform(result, data), locally(spca.transform(result, values).compute), atol=1e-4
    )
    if kind == "persisted":  # the user's own results outlive our pass
        np.testing.assert_array_equal(data.compute(), planted())


def test_fits_may_themselves_be_tasks_on_every_thread(client, stores):
    values, name, options = route_store(stores, "covariance")
    fits = client.map(spca.fit, [str(stores / name)] * 2, pure=False, **options)
    for fit in fits:
        assert_exact(fit.result(PATIENCE / 4), values, rtol=1e-9)
        fit.release()


def test_a_grid_search_runs_on_joblibs_dask_backend(client):
    joblib = pytest.importorskip("joblib")
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    steps = make_pipeline(spca.SparsePCA(n_components=1), Ridge())
    search = GridSearchCV(steps, {"sparsepca__n_nonzero": [1, 4]}, cv=2, n_jobs=2, refit=False)
    with joblib.parallel_config("dask"):
        search.fit(planted(), planted()[:, :4] @ [1, -1, 1, -1])
    assert search.best_params_ == {"sparsepca__n_nonzero": 4}


def test_a_client_that_is_not_the_default_is_used_where_it_is_chosen(client, stores):
    from distributed import Client

    values, name, _ = route_store(stores, "covariance")
    with Client(client.scheduler.address, set_as_default=False) as own:
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        with dask.config.set(scheduler=own):
            assert_covariance(spca.covariance(stores / name), values, 1e-12)
        after = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert after > before


@pytest.mark.parametrize("route", ["covariance", "reduced by rows"])
def test_a_worker_may_be_killed_mid_pass(route, client, cluster, stores, site):
    values, name, options = route_store(stores, route)
    in_last_pass = 20 + N_CHUNKS // 8 * (route != "covariance")  # after the scout
    with small_tasks():
        with held(site, in_last_pass, spca.fit, f"{site.url}/{name}", **options) as call:
            cluster.kill(
                eventually(lambda: [w for w, n in folds(client, "executing").items() if n])[0]
            )
        assert_same_fit(call.result(), locally(spca.fit, stores / name, **options), 1e-9)
    assert_exact(call.result(), values, rtol=1e-9)


def test_a_worker_that_joins_mid_pass_gets_work(client, cluster, stores, site):
    values, name, options = route_store(stores, "covariance")
    with small_tasks():
        with held(site, 5, spca.fit, f"{site.url}/{name}", **options) as call:
            late = cluster.add_worker()
            eventually(lambda: folds(client, "executing").get(late))
        assert_same_fit(call.result(), locally(spca.fit, stores / name, **options), 1e-9)
    assert_exact(call.result(), values, rtol=1e-9)
    assert len(site.reads) == N_CHUNKS


def test_ctrl_c_stops_running_tasks_and_leaves_the_cluster_usable(client, stores, site):
    values, name, options = route_store(stores, "covariance")
    users_own, release = client.submit(sum, [1, 2]), threading.Event()

    def interrupt(count):
        if count == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(PATIENCE)

    site.on_read = interrupt
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # The exception is kept, as a notebook keeps it, together with all that it refers to.
        with small_tasks(2), pytest.raises(KeyboardInterrupt) as kept:
            spca.fit(f"{site.url}/{name}", **options)
        eventually(lambda: any(folds(client, "cancelled").values()))
        eventually(lambda: not any(folds(client, "executing").values()))
    finally:
        release.set()
        signal.signal(signal.SIGINT, handler)
    assert users_own.result() == 3
    users_own.release()
    assert_clean(client)
    assert kept.traceback
    assert len(site.reads) <= 6  # each task's first block, and those that it had asked for
    assert_exact(spca.fit(stores / name, **options), values)


def test_a_killed_command_leaves_the_cluster_clean_and_resumes(client, stores, site, tmp_path):
    values = planted(48_000, 8, size=2)
    stored(stores / "tall.zarr", values, (1_000, 8), overwrite=True)
    line = ["covariance", f"{site.url}/tall.zarr", "-o", tmp_path / "cov.zarr"]
    line += ["--scheduler", client.scheduler.address, "--checkpoint", tmp_path / "checkpoint"]
    with process("-m", "dask_spca", *line) as running:
        site.on_read = lambda count: running.kill() if count == 40 else None
        assert running.wait(PATIENCE) == -signal.SIGKILL
    assert_clean(client)
    site.reads.clear()
    done = command(*line)
    assert (done.returncode, done.stderr) == (0, "")
    assert_covariance(spca.Covariance.load(tmp_path / "cov.zarr"), values, 1e-12)
    assert 0 < len(site.reads) < 48


@pytest.mark.parametrize("kind", ["path", "lazy", "lazy with a shared mean", "transform"])
def test_a_worker_that_cannot_see_the_store_says_so(kind, client, tmp_path, monkeypatch):
    """The link leads each process to its own folder, as a path on each node's own disk does."""
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    stored(tmp_path / "x.zarr", planted(), (50, 24))
    array = zarr.open_array("/proc/self/cwd/x.zarr", mode="r")
    lazy, result = da.from_zarr(array), locally(spca.fit, array, **SPARSITY)
    call = {
        "path": lambda: spca.covariance(array),
        "lazy": lambda: spca.covariance(lazy + 1),
        "lazy with a shared mean": lambda: spca.covariance(planted() - lazy.mean(axis=0)[None]),
        "transform": lambda: spca.transform(result, lazy + 1).compute(),
    }[kind]
    with pytest.raises(spca.InputError, match=r"cannot see \S*x.zarr. Put the store"):
        call()


def test_bad_data_on_a_worker_is_reported_by_its_label(client, tmp_path):
    data = ocean()
    data[70, 0, 1] = np.inf
    with pytest.raises(spca.InputError, match="lat=-60, lon=60 holds an infinity"):
        spca.fit(stored(tmp_path / "x.zarr", data, (12, 5, 6)))


def test_graph_and_traffic_do_not_grow_with_the_chunks(client, tmp_path, monkeypatch):
    values, submit, sent = planted(3_000, 12, size=2), on_cluster._submit, []

    def weighed(client, graph, task, shared):
        sent.append(len(pickle.dumps((graph, task))))
        return submit(client, graph, task, shared)

    def received():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    monkeypatch.setattr(on_cluster, "_submit", weighed)
    tasks, sizes = [], []
    for rows in (60, 3):
        path, before = stored(tmp_path / f"{rows}.zarr", values, (rows, 12)), received()
        sent.clear()
        assert_covariance(spca.covariance(path), values, 1e-12)
        tasks.append(received() - before)
        sizes.append(sum(sent))
    assert 0 < tasks[1] <= tasks[0]
    assert sizes[1] <= 1.05 * sizes[0] < values.nbytes / 4


def test_a_task_stays_small_with_a_billion_chunks(client, tmp_path, monkeypatch):
    def weigh(client, graph, tasks, collect):
        raise StopIteration(len(tasks), len(pickle.dumps((graph, tasks[-1]))))

    monkeypatch.setattr("dask_spca.passes.running.run.run_on_cluster", weigh)
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=(10**10, 250), chunks=(10, 250), dtype="f4"
    )
    with pytest.raises(StopIteration) as stopped:
        spca.covariance(array)
    n_tasks, size = stopped.value.args
    assert n_tasks < 10_000
    assert size < 10_000


def test_tasks_are_sized_for_the_workers_memory(client, tmp_path):
    array = zarr.create_array(
        tmp_path / "x.zarr", shape=(10**6, 15_000), chunks=(100, 15_000), dtype="f4"
    )
    assert locally(spca.plan, array, method="covariance", memory_limit="16GB").peak_memory > 2e9
    assert spca.plan(array).peak_memory < 0.6 * 2e9
    with pytest.raises(spca.InputError, match=r"memory limit is 1\.12 GiB"):
        spca.covariance(array)


def test_progress_shows_on_a_cluster(client, stores, capsys, monkeypatch):
    from tqdm.auto import tqdm

    shown = []
    monkeypatch.setattr(tqdm, "close", lambda bar: shown.append((bar.n, bar.total)))
    with small_tasks():
        spca.covariance(stores / route_store(stores, "covariance")[1], progress=True)
    assert shown[0] == (N_CHUNKS, N_CHUNKS)
    assert "pass 1" in capsys.readouterr().err


def test_credentials_stay_out_of_the_clusters_logs(client, cluster, stores):
    _, name, _ = route_store(stores, "covariance")
    with Site(stores) as site:
        site.on_read = lambda _: 403
        url = f"{site.url}/{name}".replace("//", "//reader:hunter2-password@")
        with pytest.raises(OSError, match="403") as failed:
            spca.fit(url, storage_options={"params": {"token": "hunter2-token"}})
        assert_clean(client)
    assert f"{name}/c/" in cluster.logs()
    assert "hunter2" not in cluster.logs() + str(failed.value)


def test_a_scheduler_that_dies_is_a_clear_error(stores, site, tmp_path):
    _, name, _ = route_store(stores, "covariance")
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, stack)
        cluster.add_worker()
        stack.enter_context(cluster.client())
        with held(site, 1, spca.fit, f"{site.url}/{name}") as call:
            cluster.scheduler.kill()
            with pytest.raises(ConnectionError, match="scheduler went away"):
                call.result(PATIENCE)


def test_our_own_cluster_listens_on_loopback_and_leaves_nothing_behind(stores, tmp_path):
    values, name, _ = route_store(stores, "covariance")
    line = ["fit", "--workers=2", "--n-nonzero=4", "-o", tmp_path / "result.zarr"]
    with Site(stores) as site, process("-m", "dask_spca", *line, f"{site.url}/{name}") as running:
        family, addresses = [], []

        def look(count):
            if count == 1:
                family.extend([top := psutil.Process(running.pid), *top.children(recursive=True)])
                sockets = [s for member in family for s in member.net_connections()]
                addresses.extend(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)

        site.on_read = look
        assert running.wait(PATIENCE) == 0
    assert len(family) >= 3
    assert set(addresses) == {"127.0.0.1"}
    eventually(lambda: not any(m.is_running() and m.status() != "zombie" for m in family))
    assert_exact(xr.open_zarr(tmp_path / "result.zarr").load(), values)
