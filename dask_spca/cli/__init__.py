"""The `dask-spca` command."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from dask_spca._util.text import printable
from dask_spca.cli.arguments import parser
from dask_spca.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    try:
        with _orderly_termination():
            _load_commands(own_process=argv is None)(arguments.pop("command"), arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has left
    except (InputError, OSError, ImportError, MemoryError) as error:
        print(f"dask-spca: error: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dask-spca: interrupted", file=sys.stderr)
        return 130
    return 0


@contextmanager
def _orderly_termination() -> Iterator[None]:
    """A batch system's SIGTERM unwinds the stack as Ctrl-C does, which removes unfinished files."""
    with ExitStack() as undo:
        with suppress(ValueError):  # only the main thread may handle signals
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            undo.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield


def _load_commands(own_process: bool) -> Callable[[str, dict[str, Any]], None]:
    """Only after parsing, so that --help does not wait for NumPy."""
    with ExitStack() as after:
        # Modules are never garbage, and searching them for it slows both start-up and exit.
        # A program that calls `main` keeps its collector as it is.
        if own_process:
            gc.disable()
            after.callback(gc.enable)
            after.callback(gc.freeze)
        from dask_spca.cli.commands import run
    return run
