"""The `dask-spca` command."""

import os
import sys
from collections.abc import Sequence

from ..errors import InputError
from ..text import printable
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(parser().parse_args(argv))
    try:
        from . import commands  # only now, so that --help does not wait for NumPy

        commands.run(arguments.pop("command"), arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # the reader has left
    except (InputError, OSError, ImportError, MemoryError) as error:
        print(f"dask-spca: error: {printable(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("dask-spca: interrupted", file=sys.stderr)
        return 130
    return 0
