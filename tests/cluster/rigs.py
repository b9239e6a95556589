"""Real processes and servers on loopback, and ways to wait for them without guessing at times."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
from helpers import planted, stored
from web_server import WebServer

from dask_spca.passes.planning.costs import Costs, Route

PATIENCE = 120  # seconds; only a failing test waits this long
SPARSITY = {"n_components": 2, "n_nonzero": 4}
ENVIRONMENT = {
    **os.environ,
    "AWS_EC2_METADATA_DISABLED": "true",
    "DASK_NUM_WORKERS": "2",
    "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3])),
}

N_CHUNKS, N_TASKS, WINDOW = 48, 16, 3
CHUNKS = {"covariance": (25, 144), "reduced by rows": (25, 144), "reduced by columns": (1200, 3)}
ROUTES = list(CHUNKS)


def route_store(folder, route):
    """The values, their store's name within `folder`, and the options of a fit."""
    values, name = planted(1200, 144), "{}x{}.zarr".format(*CHUNKS[route])
    if not (folder / name).exists():
        stored(folder / name, values, CHUNKS[route], fill_value=np.nan)
    return values, name, SPARSITY | {"method": route.split()[0]}


def small_tasks(n_tasks=N_TASKS):
    """Plan a small store as a huge one is planned: streamed by many tasks, a chunk at a time."""
    routes = (Route.BY_ROWS, Route.BY_COLUMNS)
    return dask.config.set(spca_costs=Costs(routes, most_cells=25 * 144, n_tasks=n_tasks))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


@contextmanager
def process(*arguments, **options):
    """Python with these arguments, which is killed at the end if it still runs."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=ENVIRONMENT, text=True, **options) as running:
        try:
            yield running
        finally:
            running.kill()


def command(*arguments):
    """The finished `dask-spca` command."""
    line = [sys.executable, "-m", "dask_spca", *map(str, arguments)]
    return subprocess.run(line, env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE)


def is_chunk(key):
    return "c" in key.split("/")


class Site:
    """A web server that lists the chunks read whole, and calls `on_read` with their count."""

    def __init__(self, folder):
        self.reads, self._lock = [], threading.Lock()
        self.on_read = lambda count: None
        self.on_request = lambda key, headers: None
        self._server = WebServer(folder, self._hook)
        self.url = self._server.url

    def _hook(self, key, headers):
        if fault := self.on_request(key, headers):
            return fault
        if not is_chunk(key) or "Range" in headers:
            return None
        with self._lock:
            self.reads.append(key)
            count = len(self.reads)
        return self.on_read(count)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Cluster:
    """`dask scheduler`, and any number of `dask worker` processes, each in a folder of its own."""

    _LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")

    def __init__(self, folder, stack):
        self.folder, self._stack, self.workers = folder, stack, {}
        self.file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "scheduler", "--port=0")

    def add_worker(self):
        name = f"worker-{len(self.workers)}"
        options = ("--nthreads=1", "--no-nanny", "--memory-limit=2GB", f"--name={name}")
        self.workers[name] = self._start(name, "worker", *options, "--local-directory=.")
        return name

    def kill(self, name):
        self.workers[name].kill()
        self.workers[name].wait()

    def client(self):
        from distributed import Client

        eventually(lambda: self.file.exists() and self.file.read_text().endswith("}"))
        return Client(scheduler_file=str(self.file), timeout=PATIENCE / 2)

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*/log"))

    def _start(self, name, role, *options):
        (home := self.folder / name).mkdir()
        arguments = ("-m", "dask", role, f"--scheduler-file={self.file}", *self._LOOPBACK, *options)
        with (home / "log").open("w") as log:
            return self._stack.enter_context(process(*arguments, cwd=home, stdout=log, stderr=log))


def assert_clean(client):
    """Nothing of a pass is left on the scheduler or the workers."""
    eventually(
        lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )
    eventually(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
    )
