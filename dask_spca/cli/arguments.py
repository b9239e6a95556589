"""The command line's grammar. Options are the Python names with hyphens."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from dask_spca._util.text import printable
from dask_spca._util.version import __version__
from dask_spca.options import FitOptions, Options, ReadOptions, RunOptions, TransformOptions
from dask_spca.options.kinds import number
from dask_spca.options.solving import SIZES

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

    reading = (_data, _options("reading", ReadOptions), _options("running", RunOptions), _cluster)
    solving = _options("solving", FitOptions)
    command("fit", "Find sparse components and print them.", *reading, solving, _output)
    path = command("path", "Fit several sparsities from one read.", *reading, solving, _output)
    path.add_argument(
        "--budgets", **SIZES.flag, help="non-zeros per component; or list --max-features"
    )
    covariance = command("covariance", "Save a covariance, or update one.", *reading, _output)
    covariance.add_argument("--update", metavar="COV", help="add the samples appended since to COV")
    opening = _options("reading", TransformOptions)
    transform = command(
        "transform", "Save or draw the scores of data.", _result, _data, opening, _cluster, _picture
    )
    transform.add_argument("--by", metavar="LABEL", help="colour the picture by this sample label")
    _output(transform, "a zarr store, or a .nc, .csv, .tsv or .parquet file")
    command("plan", "Print what a fit would take, reading no data.", *reading, solving)
    show = command("show", "Print, draw or tabulate a saved result.", _result, _picture)
    show.add_argument(
        "--kind",
        help="of picture: summary (default), loadings, scree, variance, reproducibility, path, or "
        "another variable such as regression or selection_frequency",
    )
    show.add_argument(
        "--table", metavar="FILE", help="write the non-zero loadings, as .csv, .tsv or .parquet"
    )
    _output(show, "save what was chosen, as a zarr store or a .nc file")
    command("demo", "Run a small example that needs no files.")
    return top


def _data(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "data",
        metavar="STORE",
        nargs="+",
        help="a zarr path or URL, netCDF, Parquet or CSV files, .h5ad or .npy",
    )


def _result(command: argparse.ArgumentParser) -> None:
    command.add_argument("result", metavar="RESULT", help="a result saved by fit or path")
    add = command.add_argument_group("choosing").add_argument
    add("--budget", type=number, metavar="N", help="the fit of a path that has this budget")
    add("--components", **SIZES.flag, help="only these components, counted from 1")
    add("--flip", **SIZES.flag, help="change the sign of these components")


def _picture(command: argparse.ArgumentParser) -> None:
    command.add_argument("--plot", metavar="FILE", help="draw a picture, as .png, .pdf or .svg")


def _output(command: argparse.ArgumentParser, kinds: str = "a zarr store, or a .nc file") -> None:
    command.add_argument("-o", "--output", metavar="PATH", help=kinds)
    command.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def _options(title: str, group: type[Options]) -> _Group:
    def add_flags(command: argparse.ArgumentParser) -> None:
        add = command.add_argument_group(title).add_argument
        for option in group.declared():
            if command.get_default(option.name) is None:  # not yet added under another title
                default = f" (default: {option.default})" * (option.default is not None)
                text = option.help.replace("`", "").replace("%", "%%") + default
                add(f"--{option.name.replace('_', '-')}", help=text, **option.kind.flag)

    return add_flags


def _cluster(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("clusters").add_mutually_exclusive_group().add_argument
    add("--scheduler", metavar="ADDRESS", help="use this running dask scheduler")
    add("--workers", type=int, metavar="N", help="start N worker processes on this machine")
