"""The files that commands write: each is checked before any work, and written whole."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from dask_spca._util.extras import require
from dask_spca._util.files import replaced_atomically, require_apart, require_writable
from dask_spca.errors import InputError
from dask_spca.results import tables

NETCDF = (".nc", ".nc4", ".cdf")
_PICTURES = (".png", ".pdf", ".svg", ".jpg")
_NOT_ZARR = (*tables.SUFFIXES, *_PICTURES, ".txt", ".json", ".npy", ".h5ad", ".zip", ".gz", ".xlsx")
_DOTS_PER_INCH = 200


def checked_outputs(arguments: dict[str, Any], tabular: bool = False) -> dict[str, Path]:
    """Takes -o, --table and --plot out of the arguments. If `tabular`, -o may be a table."""
    overwrite, data = arguments.pop("overwrite", False), arguments.get("data")
    inputs = [*(data if isinstance(data, list) else [data])]
    inputs += [arguments.get("result"), arguments.get("checkpoint")]
    outputs: dict[str, Path] = {}
    for role in ("output", "table", "plot"):
        if (name := arguments.pop(role, None)) is None:
            continue
        if "://" in name:
            raise InputError("An output must be a path on this machine. Copy it afterwards.")
        outputs[role] = path = Path(name).expanduser()
        require_apart(path, inputs)
        _require_format(role, path.suffix.lower(), tabular)
        require_writable(path, overwrite)
    return outputs


def _require_format(role: str, suffix: str, tabular: bool) -> None:
    if role == "plot":
        if suffix not in (*_PICTURES, ""):
            raise InputError(f"The picture's suffix must be {' or '.join(_PICTURES)}.")
        require("matplotlib", "plot", "Plotting").use("agg")  # no window opens
    elif suffix in tables.SUFFIXES and (role == "table" or tabular):
        require("pyarrow", "tables", "Writing a table")
    elif role == "table":
        raise InputError(f"The table's suffix must be {' or '.join(tables.SUFFIXES)}.")
    elif suffix in NETCDF:
        require("netCDF4", "netcdf", "Writing netCDF")
    elif suffix in _NOT_ZARR:
        others = ", or for a table .csv, .tsv or .parquet" * tabular
        raise InputError(f"The output is written as zarr or netCDF. Name it .zarr or .nc{others}.")


def save_dataset(dataset: xr.Dataset, output: Path) -> None:
    with replaced_atomically(output) as temporary, warnings.catch_warnings():
        # Consolidated metadata lets xarray open the store without a warning of its own.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        if output.suffix.lower() in NETCDF:
            dataset.to_netcdf(temporary, engine="netcdf4")
        else:
            dataset.to_zarr(temporary)


def save_scores(scores: xr.DataArray, output: Path) -> None:
    if output.suffix.lower() in tables.SUFFIXES:
        save_table(tables.write_scores, scores, output)
    else:
        even = {dim: max(*sizes, 1) for dim, sizes in scores.chunksizes.items()}  # as zarr needs
        save_dataset(scores.chunk(even).to_dataset(), output)


def save_table(write: Callable[[Any, Path, str], None], content: Any, output: Path) -> None:
    with replaced_atomically(output) as temporary:
        write(content, temporary, output.suffix.lower())


def save_picture(figure: Any, output: Path) -> None:
    from matplotlib import pyplot

    try:
        with replaced_atomically(output) as temporary:
            figure.savefig(temporary, format=output.suffix[1:].lower() or "png", dpi=_DOTS_PER_INCH)
    finally:
        pyplot.close(figure)
