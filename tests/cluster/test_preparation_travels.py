"""Prepared data gives the same result on workers, after an interruption, and from the command."""

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from helpers import assert_exact, planted, stored
from rigs import ROUTES, SPARSITY, small_tasks

import dask_spca as spca
from dask_spca import InputError
from dask_spca.cli import main

STEPS = {
    "samples": {"time.month": [1, 2, 3, 7, 12], "time": slice(1901, "1995-06")},
    "preprocess": "log1p",
    "clip": 2,
    "regress_out": ["season", "trend"],
    "missing": "mean",
    "variables": "v",
}


def raw_and_prepared(stores, route):
    time = xr.date_range("1900", periods=1200, freq="MS")
    values = planted(1200, 144, mean=40) + time.month.to_numpy()[:, None]
    values[12::7, 5] = np.nan  # the pass that meets them ends within its first task
    chunks = (1200, 3) if route == "reduced by columns" else (25, 144)
    name = "raw-{}x{}.zarr".format(*chunks)
    if not (stores / name).exists():
        stored(stores / name, xr.DataArray(values, {"time": time}, ("time", "x"), "v"), chunks)
    kept = time.month.isin([1, 2, 3, 7, 12]) & (time.year > 1900) & (time < "1995-07")
    logs, time = np.log1p(values[kept]), time[kept]
    mean, reach = np.nanmean(logs, axis=0), 2 * np.nanstd(logs, axis=0, ddof=1)
    logs = logs.clip(mean - reach, mean + reach)
    design = np.column_stack([np.eye(13)[time.month], (time - time[0]).days / 1e4])
    for column in logs.T:
        known = ~np.isnan(column)
        column[known] -= design[known] @ np.linalg.lstsq(design[known], column[known])[0]
    return name, logs


def position(key):
    return [int(index) for index in key.split("/")[-2:]]


@pytest.fixture(scope="module")
def client():
    with (
        Client(
            n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
        ) as running,
    ):
        yield running


@pytest.mark.parametrize("route", ROUTES)
def test_every_stage_resumes(route, stores, site, tmp_path):
    name, expected = raw_and_prepared(stores, route)
    url, options = f"{site.url}/{name}", {**STEPS, **SPARSITY, "method": route.split()[0]}
    with small_tasks(4), dask.config.set(scheduler="threads"):
        whole = spca.fit(url, checkpoint=tmp_path / "undisturbed", **options)
        assert_exact(whole, expected)
        chunks = sorted({key for key in site.reads if "/v/" in key}, key=position)
        first, last, fatal = chunks[0], chunks[-1], 2 * site.reads.count(chunks[0])
        # The last task of the last pass fails. It starts only once the first of the four is saved.
        site.on_read = lambda count: (
            403 if site.reads[count - 1] == last and site.reads.count(first) == fatal else None
        )
        with pytest.raises(OSError, match="403"):
            spca.fit(url, checkpoint=tmp_path / "cut", **options)
        site.on_read, before = lambda _: None, len(site.reads)
        xr.testing.assert_identical(spca.fit(url, checkpoint=tmp_path / "cut", **options), whole)
        assert site.reads[before:].count(last) == 1  # no earlier pass is redone
        assert chunks[10] not in site.reads[before:]  # nor is the saved task
        for changed in ({"clip": 3}, {"regress_out": "season"}, {"samples": None}):
            with pytest.raises(InputError, match="other options"):
                spca.fit(url, checkpoint=tmp_path / "cut", **options | changed)


def test_the_command_takes_every_step(stores, tmp_path):
    name, expected = raw_and_prepared(stores, "covariance")
    flags = (
        "--samples time.month=1,2,3,7,12 time=1901:1995-06 --preprocess log1p --clip 2 "
        "--regress-out season trend --missing mean --n-components 2 --n-nonzero 4"
    )
    assert main(["fit", str(stores / name), "-o", str(tmp_path / "fit.nc"), *flags.split()]) == 0
    found = xr.load_dataset(tmp_path / "fit.nc")
    assert_exact(found, expected)
    assert found.attrs["options"] == spca.fit(stores / name, **STEPS, **SPARSITY).attrs["options"]


@pytest.mark.parametrize("route", ROUTES)
def test_workers_prepare_their_own_blocks(route, stores, client):
    name, expected = raw_and_prepared(stores, route)
    with small_tasks(4):
        result = spca.fit(stores / name, method=route.split()[0], **STEPS, **SPARSITY)
    assert_exact(result, expected)
    data = xr.open_zarr(stores / name, consolidated=False)["v"]
    scores = spca.transform(result, data[data.time.dt.month == 7][1:95]).values
    np.testing.assert_allclose(
        scores, np.nan_to_num(expected[3::5]) @ result.loadings.values.T, atol=1e-6
    )
