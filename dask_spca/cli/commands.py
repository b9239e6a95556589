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
from dask_spca._util.extras import require
from dask_spca._util.files import replaced_atomically, require_apart, require_writable
from dask_spca._util.text import printable
from dask_spca.cli.demo import PATCHES, write_demo_store
from dask_spca.cli.report import print_result
from dask_spca.errors import InputError
from dask_spca.options import FitOptions
from dask_spca.passes.running.local_cluster import local_cluster
from dask_spca.results.result import open_result
from dask_spca.results.transform import transform
from dask_spca.streaming.covariance import Covariance

Arguments = dict[str, Any]

_NETCDF = (".nc", ".nc4", ".cdf")
_OTHER_FORMATS = (".csv", ".tsv", ".txt", ".json", ".parquet", ".npy", ".h5ad", ".zip", ".png")


def run(command: str, arguments: Arguments) -> None:
    if "data" in arguments and len(arguments["data"]) == 1:
        (arguments["data"],) = arguments["data"]
    for option in FitOptions.declared():
        if option.name in arguments:
            arguments[option.name] = option.kind.from_flag(arguments[option.name])
    if "budgets" in arguments:
        arguments["budgets"] = [budget for group in arguments["budgets"] for budget in group]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(
            f"dask-spca: warning: {printable(message)}", file=sys.stderr
        )
        _COMMANDS[command](arguments)


def _fit(arguments: Arguments) -> None:
    output = _output(arguments)
    with _cluster(arguments):
        result = (api.path if "budgets" in arguments else api.fit)(**arguments)
    if output:
        _save(result, output)
    print_result(result)


def _covariance(arguments: Arguments) -> None:
    saved = arguments.pop("update", None)
    if saved and "output" not in arguments:
        arguments |= {"output": saved, "overwrite": True}
    before = saved and Covariance.load(saved)
    output = _required_output(arguments)
    if output.suffix.lower() in _NETCDF:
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
    output = _required_output(arguments)
    with _cluster(arguments):
        scores = transform(**arguments)
        # zarr needs chunks of one size.
        _save(
            scores.chunk(
                {dim: max(*sizes, 1) for dim, sizes in scores.chunksizes.items()}
            ).to_dataset(),
            output,
        )
    print(f"{printable(output)}: scores of shape {scores.shape}")


def _plan(arguments: Arguments) -> None:
    with _cluster(arguments):
        print(api.plan(**arguments))


def _show(arguments: Arguments) -> None:
    result = open_result(arguments["result"])
    if picture := _output(arguments):
        from dask_spca.results.plot import save_summary

        with replaced_atomically(picture) as temporary:
            save_summary(result, temporary, picture.suffix.lstrip(".").lower() or "png")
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
    "path": _fit,
    "covariance": _covariance,
    "transform": _transform,
    "plan": _plan,
    "show": _show,
    "demo": _demo,
}


def _output(arguments: Arguments) -> Path | None:
    """The output path, checked before any work is done."""
    name = arguments.pop("output", arguments.get("plot"))
    overwrite = arguments.pop("overwrite", False)
    if name is None:
        return None
    if "://" in name:
        raise InputError("The output must be a path on this machine. Copy it elsewhere afterwards.")
    output, data = Path(name).expanduser(), arguments.get("data")
    require_apart(
        output,
        [
            *(data if isinstance(data, list) else [data]),
            arguments.get("result"),
            arguments.get("checkpoint"),
        ],
    )
    if "plot" not in arguments and output.suffix.lower() in _OTHER_FORMATS:
        raise InputError("The output is written as zarr or netCDF. Name it .zarr or .nc.")
    require_writable(output, overwrite)
    if output.suffix.lower() in _NETCDF:
        require("netCDF4", "netcdf", "Writing netCDF")
    return output


def _required_output(arguments: Arguments) -> Path:
    if output := _output(arguments):
        return output
    raise InputError("There is nowhere to write to. Add -o PATH.")


def _save(dataset: xr.Dataset, output: Path) -> None:
    with replaced_atomically(output) as temporary, warnings.catch_warnings():
        # Consolidated metadata lets xarray open the store without a warning of its own.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        if output.suffix.lower() in _NETCDF:
            dataset.to_netcdf(temporary, engine="netcdf4")
        else:
            dataset.to_zarr(temporary)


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
