"""What worker processes gain, and what small workers, checkpoints and latency cost."""

import atexit
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import arguments, compare, peak_memory
from stores import N_COMPONENTS, N_NONZERO, Store

LARGE = Store((1_000_000, 2_000), (4_096, 2_000))  # 8 GB
MEGABYTE_CHUNKS = Store((200_000, 2_000), (125, 2_000))
_WEB_SERVER = Path(__file__).parents[1] / "tests" / "cluster" / "web_server.py"
_UNTIL_EXIT = ExitStack()


def fit(path, workers=0, worker_memory="auto", checkpoint=False, latency=None, **options):
    """From the path to the Dataset. Starting workers and servers is not timed."""
    import distributed  # noqa: F401 - no contender is charged for its imports

    from dask_spca import fit

    data = path if latency is None else _serve(path, latency)
    client = workers and _cluster(workers, worker_memory)
    before = client and set(client.nthreads())
    if checkpoint:
        folder = tempfile.TemporaryDirectory()
        atexit.register(folder.cleanup)
        options["checkpoint"] = folder.name

    def call():
        result = fit(data, n_components=N_COMPONENTS, n_nonzero=N_NONZERO, **options)
        facts = {
            "route": result.method,
            "variance": f"{float(result.explained_variance.sum()):.4f}",
        }
        if client:
            peaks, spills = zip(*client.run(_memory_used).values(), strict=True)
            facts["worker peak MB"] = max(peaks) // 10**6
            facts["spilled bytes"] = sum(spills)
            facts["restarts"] = len(before - set(client.nthreads()))
        return facts

    return call


def _cluster(workers, memory):
    from dask_spca.passes.running.local_cluster import local_cluster

    client = _UNTIL_EXIT.enter_context(local_cluster(workers, memory))
    atexit.register(_UNTIL_EXIT.close)  # now, so that it runs before distributed's own handlers
    client.run(exec, "import dask_spca.api")
    return client


def _memory_used(dask_worker):
    spills = dask_worker.data.cumulative_metrics
    return peak_memory(), int(spills.get(("disk-write", "bytes"), 0))


def _serve(path, latency):
    command = [sys.executable, _WEB_SERVER, path, str(latency)]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    return server.stdout.readline().strip() + "/X"


_CASES = {
    "workers": (
        LARGE,
        {
            "2 workers": {"workers": 2},
            "1 worker": {"workers": 1},
            "2 threads": {},
            "2 workers of 1 GB": {"workers": 2, "worker_memory": "1GB"},
            "2 workers, checkpoint": {"workers": 2, "checkpoint": True},
            "2 threads, checkpoint": {"checkpoint": True},
        },
    ),
    "latency": (
        MEGABYTE_CHUNKS,
        {"HTTP, 0 ms": {"latency": 0}, "HTTP, 50 ms": {"latency": 0.05}, "local files": {}},
    ),
}
_TOY = (LARGE.toy(), {"all at once": {"workers": 2, "checkpoint": True, "latency": 0.001}})

if __name__ == "__main__":
    options = arguments(__doc__, _CASES)
    for name in options.cases:
        store, settings = _TOY if options.toy else _CASES[name]
        contenders = {label: (fit, {"path": store.path, **own}) for label, own in settings.items()}
        compare(name, contenders, options)
