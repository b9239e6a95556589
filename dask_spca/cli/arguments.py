"""The command line's grammar. Options are the Python names with hyphens."""

import argparse
import json
from collections.abc import Callable
from typing import Any, NoReturn

from ..text import printable
from ..version import __version__

_Group = Callable[[argparse.ArgumentParser], None]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, since the usage of every option would bury it."""
        self.exit(2, f"dask-spca: error: {printable(message)}. See {self.prog} --help.\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="dask-spca", description="Sparse PCA for data larger than memory.")
    top.add_argument("--version", action="version", version=f"dask-spca {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *groups: _Group) -> argparse.ArgumentParser:
        # Options that are not given stay absent, so the library's defaults are the only ones.
        new = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        for group in groups:
            group(new)
        return new

    reading = (_data, _reading, _selecting, _running, _cluster)
    command("fit", "Find sparse components and print them.", *reading, _solving, _output)
    path = command("path", "Fit several sparsities from one read.", *reading, _solving, _output)
    path.add_argument("--budgets", **_NUMBERS, required=True, help="non-zeros per component")
    covariance = command("covariance", "Save a covariance, or update one.", *reading, _output)
    covariance.add_argument("--update", metavar="COV", help="add the samples appended since to COV")
    command("transform", "Save the scores of data.", _result, _data, _reading, _cluster, _output)
    command("plan", "Print what a fit would take, reading no data.", *reading, _solving)
    show = command("show", "Print a saved result.", _result)
    show.add_argument("--plot", metavar="FILE", help="also draw it, to a PNG, PDF or SVG file")
    show.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    command("demo", "Run a small example that needs no files.")
    return top


def numbers(text: str) -> list[float]:
    return [number(part) for part in text.split(",")]


def number(text: str) -> float:
    return int(text) if text.lstrip("-").isdigit() else float(text)


def fill_value(text: str) -> float | str | None:
    words = {"none": None, "auto": "auto"}
    return words[text.lower()] if text.lower() in words else number(text)


def _secret_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:  # argparse would quote the text, credentials and all
        raise argparse.ArgumentTypeError(f"is not valid JSON ({error})") from None


class _Numbers(argparse.Action):
    """`5`, `7 4 4` or `7,4,4`. Budgets stay a list even when there is one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        flat = [value for group in values for value in group]
        setattr(
            namespace, self.dest, flat[0] if len(flat) == 1 and self.dest != "budgets" else flat
        )


_NUMBERS: dict[str, Any] = {"type": numbers, "nargs": "+", "action": _Numbers, "metavar": "N"}
_NAMES: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
_SWITCH: dict[str, Any] = {"action": argparse.BooleanOptionalAction}


def _data(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "data",
        metavar="STORE",
        nargs="+",
        help="a zarr path or URL, netCDF or Parquet files, .h5ad or .npy",
    )


def _result(command: argparse.ArgumentParser) -> None:
    command.add_argument("result", metavar="RESULT", help="a result saved by fit")


def _output(command: argparse.ArgumentParser) -> None:
    command.add_argument("-o", "--output", metavar="PATH", help="a zarr store, or a .nc file")
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def _reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading").add_argument
    add("--variables", **_NAMES, help="default: the only candidate")
    add("--sample-dims", **_NAMES, help="default: time, or else the first dimension")
    add("--missing", choices=("raise", "mean", "drop_features"), help="what to do about gaps")
    add("--fill-value", type=fill_value, metavar="X", help="the value that means missing, or none")
    add("--feature-names", **_NAMES, help="names for the columns of an unlabelled matrix")
    add("--storage-options", type=_secret_json, metavar="JSON", help="for fsspec")


def _selecting(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("selecting").add_argument
    add(
        "--features", **_NAMES, help="labels, a var column of AnnData, or ranges such as lat=-20:20"
    )


def _running(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("running").add_argument
    add("--precision", choices=("auto", "float64"), help="of the block products")
    add("--memory-limit", metavar="SIZE", help="per process, such as 4GB")
    add("--checkpoint", metavar="FOLDER", help="save progress there, and resume from it")
    add("--progress", **_SWITCH, help="default: on a terminal")
    add("--device", metavar="cpu", help="where the passes run")


def _cluster(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("clusters").add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="use this running dask scheduler")
    add("--workers", type=int, metavar="N", help="start N worker processes on this machine")


def _solving(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("solving").add_argument
    add("--n-components", type=int, metavar="K", help="default: 2")
    add("--n-nonzero", **_NUMBERS, help="a count, a fraction, or one per component")
    add("--keep-variance", **_NUMBERS, help="share of a dense component's variance; default: 0.5")
    for norm in "012":
        add(f"--l{norm}", **_NUMBERS, help=f"weight of the L{norm} penalty")
    add("--center", **_SWITCH, help="subtract the means; default: yes")
    add("--standardize", **_SWITCH, help="scale each feature to unit variance")
    add("--weights", choices=("coslat",), help="weight grid cells by area")
    add("--nonnegative", **_SWITCH, help="no negative loadings")
    add("--disjoint", **_SWITCH, help="no feature in two components")
    add("--refine", **_SWITCH, help="improve the components together; default: yes")
    add("--method", choices=("auto", "covariance", "reduced"), help="default: auto")
    add("--max-iter", type=int, metavar="N", help="iterations per component")
    add("--tol", type=float, metavar="X", help="relative gain at which iterations stop")
    add("--random-state", type=int, metavar="SEED", help="default: 0")
