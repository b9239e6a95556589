"""Files that a release wrote open whole, and still do their job."""

import json
import logging
import shutil
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted, table

import dask_spca as spca
from dask_spca.cli import main

SPARSITY = {"n_components": 2, "n_nonzero": 4}
COSLAT = np.sqrt(np.cos(np.deg2rad(ocean().lat.values))).repeat(6)


@pytest.fixture
def released(tmp_path):
    """The files of `released/write.py`."""
    shutil.unpack_archive(Path(__file__).parent / "released/f1f6d07.zip", tmp_path)
    with dask.config.set(num_workers=2):
        yield tmp_path


def assert_usable(result, loadings, data, weight=1.0):
    centred = np.nan_to_num(table(data) - table(data).mean(axis=0))
    expected = (centred * weight) @ np.nan_to_num(table(loadings)).T
    scores = spca.transform(result, data)
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    fitted = expected @ np.linalg.pinv(expected) @ centred + table(data).mean(axis=0)
    np.testing.assert_allclose(table(spca.inverse_transform(result, scores)), fitted, atol=1e-4)
    assert len(spca.top_features(result)) == 8


@pytest.mark.parametrize("name", ["result.zarr", "result.nc"])
def test_a_result(released, name):
    zarr_options = {"engine": "zarr", "consolidated": False} if "zarr" in name else {}
    opened = xr.load_dataset(released / name, **zarr_options)
    assert_exact(opened, ocean(), COSLAT)
    for result in (released / name, opened):
        assert_usable(result, opened.loadings, ocean(), COSLAT)
    assert main(["show", str(released / name), "--plot", str(released / "result.png")]) == 0


def test_a_path(released):
    curve = xr.load_dataset(released / "path.nc")
    assert_usable(curve.sel(budget=4), curve.loadings.sel(budget=4), ocean())
    assert main(["show", str(released / "path.nc"), "--plot", str(released / "path.png")]) == 0


def test_a_result_of_several_variables(released):
    both = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1).isel(lat=0, drop=True)})
    scores = spca.transform(released / "variables.nc", both)
    expected = xr.load_dataset(released / "variables.nc").score_variance
    np.testing.assert_allclose(scores.var("time", ddof=1), expected, rtol=1e-5)


@pytest.fixture
def bookmarked(released):
    """The saved covariance, its store, and the values which that store holds and will gain."""
    (metadata,) = released.glob("covariance.zarr/state-*/zarr.json")
    store = (released / "growing.zarr").resolve()
    metadata.write_text(
        metadata.read_text().replace('"/data/growing.zarr"', json.dumps(str(store)))
    )
    data = ocean()
    data[:70:7, 0, 3] = np.nan
    return spca.Covariance.load(released / "covariance.zarr"), store, data


def test_a_covariance_with_gaps_catches_up_with_its_store(bookmarked, released):
    covariance, store, data = bookmarked
    assert_covariance(covariance, data[:70], 2e-6)
    assert_exact(spca.fit(covariance, **SPARSITY), data[:70])
    assert_covariance(covariance.update(data[70:]), data, 2e-6)
    with pytest.raises(spca.InputError, match="counted twice"):
        covariance.update(store)
    data[70:].to_zarr(store, append_dim="time", consolidated=False)
    covariance.save(released / "again.zarr")
    for saved in (covariance, spca.Covariance.load(released / "again.zarr")):
        assert_covariance(saved.catch_up(store), data, 2e-6)


def test_a_covariance_still_notices_that_its_store_was_rewritten(bookmarked):
    covariance, store, _ = bookmarked
    zarr.open_array(store / "sst")[20:40] = 0.5
    with pytest.raises(spca.InputError, match="rewritten"):
        covariance.catch_up(store)


def test_a_checkpoint_of_the_full_route_resumes(released):
    """Its first task's sums are doubled, so that reading those samples again would show."""
    file = released / "full.checkpoint/pass-1.npz"
    shutil.copytree(file.parent, released / "untouched")
    result = spca.fit(planted(4000), checkpoint=released / "untouched", **SPARSITY)
    assert_exact(result, planted(4000), rtol=1e-10)
    with np.load(file) as saved:
        arrays = dict(saved)
    scatter = json.loads(str(arrays["outline"]))["fields"]["total"]["fields"]["scatter"]["array"]
    np.savez(file, **arrays | {scatter: 2 * arrays[scatter]})
    doubled = spca.fit(planted(4000), checkpoint=file.parent, **SPARSITY)
    gain = float(doubled.total_variance - result.total_variance)
    assert gain == pytest.approx(arrays[scatter].trace() / 3999)


@pytest.mark.parametrize(("name", "shape"), [("rows", (200, 24)), ("columns", (100, 400))])
def test_a_checkpoint_of_the_reduced_route_resumes_or_says_why_not(released, caplog, name, shape):
    memory, folder = fsspec.filesystem("memory"), released / f"{name}.checkpoint"
    memory.put(str(released / f"{name}.zarr"), f"/{name}", recursive=True)
    before = {file.name: file.read_bytes() for file in folder.glob("pass-*.npz")}
    try:
        with caplog.at_level(logging.INFO, "dask_spca"):
            result = spca.fit(f"memory://{name}", method="reduced", checkpoint=folder, **SPARSITY)
    finally:
        memory.rm(f"/{name}", recursive=True)
    values = planted(*shape, "float32")
    assert_exact(result, values)
    assert_same_fit(result, spca.fit(values, method="covariance", **SPARSITY), atol=1e-4)
    after = {file.name: file.read_bytes() for file in folder.glob("pass-*.npz")}
    assert after == before or "recomputed" in caplog.text
