"""What each command does: a call to the library, a file written, a table printed."""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from dask_spca import api
from dask_spca._util.files import require_apart
from dask_spca._util.text import listing, printable
from dask_spca.cli.demo import PATCHES, write_demo_store
from dask_spca.cli.outputs import (
    NETCDF,
    checked_outputs,
    save_dataset,
    save_picture,
    save_scores,
    save_table,
)
from dask_spca.cli.report import print_result
from dask_spca.errors import InputError
from dask_spca.inputs.cell_areas import area_weights, place_and_variable
from dask_spca.options import FitOptions
from dask_spca.options.kinds import require_choice
from dask_spca.passes.running.local_cluster import local_cluster
from dask_spca.results import plot
from dask_spca.results.plot.patterns import drawable
from dask_spca.results.result import Result, open_result
from dask_spca.results.signs import flip, known_components
from dask_spca.results.tables import write_loadings
from dask_spca.results.transform import transform
from dask_spca.streaming.covariance import Covariance

type Arguments = dict[str, Any]

_PICTURES = ("summary", "scree", "variance", "reproducibility", "path")  # or a variable to draw


def run(command: str, arguments: Arguments) -> None:
    if "data" in arguments and len(arguments["data"]) == 1:
        (arguments["data"],) = arguments["data"]
    for option in FitOptions.declared():
        if option.name in arguments:
            arguments[option.name] = option.kind.from_flag(arguments[option.name])
    for name in {"budgets", "components", "flip"} & arguments.keys():
        arguments[name] = [number for group in arguments[name] for number in group]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(
            f"dask-spca: warning: {printable(message)}", file=sys.stderr
        )
        if "weights" in arguments:
            outputs = [arguments[role] for role in ("output", "table", "plot") if role in arguments]
            arguments["weights"] = _with_areas(arguments["weights"], outputs)
        _COMMANDS[command](arguments)


def _with_areas(weights: Any, outputs: list[str]) -> Any:
    """Reads the files of cell areas among the weights."""
    if isinstance(weights, dict):
        return {name: _with_areas(own, outputs) for name, own in weights.items()}
    if not isinstance(weights, str) or weights == "coslat":
        return weights
    for output in outputs:
        require_apart(Path(output).expanduser(), [place_and_variable(weights)[0]])
    try:
        return area_weights(weights)
    except FileNotFoundError as error:
        raise InputError(f"--weights takes coslat or a file of cell areas. {error}") from None


def _path(arguments: Arguments) -> None:
    _fit({"budgets": None, **arguments})


def _fit(arguments: Arguments) -> None:
    output = checked_outputs(arguments).get("output")
    with _cluster(arguments):
        result = (api.path if "budgets" in arguments else api.fit)(**arguments)
    if output:
        save_dataset(result, output)
    print_result(result)


def _covariance(arguments: Arguments) -> None:
    saved = arguments.pop("update", None)
    if saved and "output" not in arguments:
        arguments |= {"output": saved, "overwrite": True}
    before = saved and Covariance.load(saved)
    output = _required(checked_outputs(arguments))["output"]
    if output.suffix.lower() in NETCDF:
        raise InputError("A covariance is saved as zarr. Give the output a name such as cov.zarr.")
    data = arguments.pop("data")
    with _cluster(arguments):
        covariance = (
            before.catch_up(data, **arguments) if before else api.covariance(data, **arguments)
        )
    covariance.save(output, overwrite=True)
    total, features = covariance.moments.means.n_samples, len(covariance.moments.columns)
    added = f", {total - before.moments.means.n_samples:,} of them new" if before else ""
    print(f"{printable(output)}: {features:,} features, {total:,} samples{added}")


def _transform(arguments: Arguments) -> None:
    outputs, by = _required(checked_outputs(arguments, tabular=True)), arguments.pop("by", None)
    if by and "plot" not in outputs:
        raise InputError("--by colours a picture. Add --plot FILE.")
    result = _chosen(arguments)
    with _cluster(arguments):
        scores = transform(result, **arguments)
        if "plot" in outputs:
            scores = scores.persist()  # the data is read once for both outputs
            save_picture(plot.scores(scores, result, by=by), outputs["plot"])
        if "output" in outputs:
            save_scores(scores, outputs["output"])
    print(f"{printable(', '.join(map(str, outputs.values())))}: scores of shape {scores.shape}")


def _plan(arguments: Arguments) -> None:
    with _cluster(arguments):
        print(api.plan(**arguments))


def _show(arguments: Arguments) -> None:
    outputs, kind = checked_outputs(arguments), arguments.get("kind", "summary")
    if "kind" in arguments and "plot" not in outputs:
        raise InputError("--kind chooses a picture. Add --plot FILE.")
    result = _chosen(arguments)
    if "table" in outputs:
        Result.of(result)  # a path is refused before anything is written
    if "plot" in outputs:
        if kind not in _PICTURES:
            require_choice("--kind", kind, (*_PICTURES, *drawable(Result.of(result))))
        figure = (
            getattr(plot, kind)(result) if kind in _PICTURES else plot.loadings(result, show=kind)
        )
        save_picture(figure, outputs["plot"])
    if "table" in outputs:
        save_table(write_loadings, result, outputs["table"])
    if "output" in outputs:
        save_dataset(result.drop_encoding(), outputs["output"])
    print_result(result)


def _demo(_: Arguments) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = write_demo_store(Path(folder) / "demo.zarr")
        print(
            "A made-up ocean: noise, a continent, and three patches of 9 cells that vary together,"
        )
        print("centred at " + "; ".join(f"lat={lat}, lon={lon}" for lat, lon in PATCHES) + ".\n")
        print("$ dask-spca fit demo.zarr --n-components 3 --n-nonzero 9\n")
        _fit({"data": store, "n_components": 3, "n_nonzero": 9})


_COMMANDS = {
    "fit": _fit,
    "path": _path,
    "covariance": _covariance,
    "transform": _transform,
    "plan": _plan,
    "show": _show,
    "demo": _demo,
}


def _required(outputs: dict[str, Path]) -> dict[str, Path]:
    if not outputs:
        raise InputError("There is nowhere to write to. Add -o PATH.")
    return outputs


def _chosen(arguments: Arguments) -> xr.Dataset:
    """The saved result, after --budget, --flip and --components."""
    result = open_result(arguments.pop("result"))
    if (budget := arguments.pop("budget", None)) is not None:
        if "budget" not in result.dims:
            raise InputError("This result is one fit, not a path. Leave out --budget.")
        if budget not in (budgets := result["budget"].values.tolist()):
            raise InputError(f"The path has no budget {budget}. It has {listing(budgets)}.")
        result = result.isel(budget=budgets.index(budget), drop=True)
    if "flip" in arguments:
        result = flip(result, arguments.pop("flip"))
    if "components" in arguments:
        result = result.sel(component=known_components(result, arguments.pop("components")))
    return result


@contextmanager
def _cluster(arguments: Arguments) -> Iterator[None]:
    address, workers = arguments.pop("scheduler", None), arguments.pop("workers", None)
    if address is None and workers is None:
        yield
        return
    if address is None and workers < 1:
        raise InputError("--workers must be at least 1.")
    with local_cluster(workers) if address is None else _connected(address):
        yield


def _connected(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach the scheduler ({error}). Check its address, and that it runs."
        ) from None
