"""Runs contenders in fresh processes, interleaved and repeated, and prints medians.

A contender is a function that does its imports and set-up and returns the call to be timed. That
call may return a dict of facts to report, or of functions that find them after the timing.
"""

import argparse
import importlib
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

# They pin an old BLAS kernel on some machines, which would slow every contender.
ENVIRONMENT = {
    k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}
_REPLY = "measured: "


@dataclass
class Runs:
    """One contender's measurements. A run that hit the time limit, or failed, is not repeated."""

    times: list = field(default_factory=list)
    peak: int = 0
    facts: dict = field(default_factory=dict)
    stopped: str = ""

    @property
    def seconds(self):
        return statistics.median(self.times) if self.times else None

    def row(self, baseline):
        if self.stopped:
            return {"seconds": self.stopped}
        ratio = f"{self.seconds / baseline.seconds:.2f}" if baseline.seconds else ""
        return {
            "seconds": f"{self.seconds:.3g}",
            "ratio": ratio,
            "peak MB": self.peak // 10**6,
            **self.facts,
        }


def arguments(description, choices):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(choices)}")
    parser.add_argument("--toy", action="store_true", help="tiny data, to see that it runs")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--limit", type=float, default=90, help="seconds allowed to a peer")
    parser.add_argument(
        "--only", nargs="+", default=[], help="contenders whose names hold these words"
    )
    parser.add_argument("--kernel", help="OpenBLAS's, such as Haswell; else its own choice")
    options = parser.parse_args()
    if options.kernel:
        ENVIRONMENT["OPENBLAS_CORETYPE"] = options.kernel
    options.cases = options.cases or list(choices)[: 1 if options.toy else None]
    options.repeats = 1 if options.toy else options.repeats
    print(machine())
    return options


def machine(environment=ENVIRONMENT):
    probe = (
        "import numpy, threadpoolctl; blas = threadpoolctl.threadpool_info()[0];"
        "print(blas['internal_api'], blas.get('architecture'))"
    )
    blas = subprocess.check_output([sys.executable, "-c", probe], env=environment, text=True)
    return f"{os.cpu_count()} cores, {platform.machine()}, BLAS kernel: {blas.strip()}"


def compare(title, contenders, options):
    """`contenders` maps names to (function, keywords). Ratios are to the first one's time."""
    chosen = {
        name: c
        for name, c in contenders.items()
        if not options.only or any(word in name for word in options.only)
    }
    runs = {name: Runs() for name in chosen}
    for _ in range(options.repeats):
        for name, (function, keywords) in chosen.items():
            if not runs[name].stopped:
                _run_once(runs[name], function, keywords, options)
    baseline = next(iter(runs.values()), None)
    print_table(title, {name: run.row(baseline) for name, run in runs.items()})
    return runs


def _run_once(runs, function, keywords, options):
    module = Path(sys.modules[function.__module__].__file__).stem
    limit = options.limit if module == "peers" else 0
    order = json.dumps([module, function.__name__, keywords, limit])
    if "path" in keywords:
        warm(keywords["path"])
    done = subprocess.run(
        [sys.executable, __file__], input=order, env=ENVIRONMENT, capture_output=True, text=True
    )
    if done.returncode == -signal.SIGALRM:
        runs.stopped = f"over {limit:g}"
    elif done.returncode == -signal.SIGKILL and limit:
        runs.stopped = "out of memory"
    elif done.returncode:
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr}")
    else:
        seconds, peak, runs.facts = json.loads(done.stdout.rpartition(_REPLY)[2])
        runs.times.append(seconds)
        runs.peak = max(runs.peak, peak)


def warm(path):
    """Into the page cache, so that no contender pays for the disk and the next one profits."""
    buffer = bytearray(2**24)
    for file in [Path(path), *Path(path).rglob("*")]:
        if file.is_file():
            with file.open("rb", buffering=0) as handle:
                while handle.readinto(buffer):
                    pass


def print_table(title, rows):
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [
        [title, *columns],
        *([name, *(str(row.get(c, "")) for c in columns)] for name, row in rows.items()),
    ]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |", flush=True)


def peak_memory():
    """This process's highest resident size. `ru_maxrss` would inherit the parent's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _measure(module, name, keywords, limit):
    from dask.callbacks import Callback

    # A contender that outgrows the machine fails alone, rather than taking the machine with it.
    Path("/proc/self/oom_score_adj").write_text("1000")
    call = getattr(importlib.import_module(module), name)(**keywords)
    tasks = []
    signal.setitimer(signal.ITIMER_REAL, limit)
    with Callback(pretask=lambda *_: tasks.append(None)):
        start = time.perf_counter()
        facts = call()
        seconds = time.perf_counter() - start
    facts = {"tasks": len(tasks) or "", **(facts if isinstance(facts, dict) else {})}
    peak = peak_memory()
    facts = {name: fact() if callable(fact) else fact for name, fact in facts.items()}
    print(_REPLY + json.dumps([seconds, peak, facts]))


if __name__ == "__main__":
    _measure(*json.load(sys.stdin))
