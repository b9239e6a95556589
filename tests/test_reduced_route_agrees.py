"""The reduced route gives the full covariance's answer, whatever the layout and the options."""

import runpy
from dataclasses import replace
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from helpers import CountingStore, assert_exact, assert_same_fit, planted, stored, supports

import dask_spca as spca
from dask_spca.passes.planning.costs import Costs, Route
from dask_spca.solver import tuning

WIDE = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/datasets.py"))["WIDE"]
N_SAMPLES, N_FEATURES = 240, 600
CHUNKS = {"maps": (8, N_FEATURES), "series": (N_SAMPLES, 50)}


@pytest.fixture(params=CHUNKS)
def layout(request):
    """Treats small data as large: streamed in many blocks, and wider than the working set."""
    route = Route.BY_COLUMNS if request.param == "series" else Route.BY_ROWS
    costs = Costs((route,), working_set=120, block_bytes=2**16, worth_sharing=0)
    with dask.config.set(spca_costs=costs):
        yield CHUNKS[request.param]


def wide(dtype="float32", **options):
    return planted(N_SAMPLES, N_FEATURES, dtype, size=8, **options)


def both_routes(path, call=spca.fit, **options):
    options = {"n_components": 3, **options}
    return call(path, method="reduced", **options), call(path, method="covariance", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"n_nonzero": 8},
        {"n_nonzero": [8, 3, 5], "refine": False},
        {"n_nonzero": 8, "standardize": True},
        {"n_nonzero": 8, "center": False},
        {"n_nonzero": 4, "nonnegative": True},
        {"n_nonzero": 6, "disjoint": True},
        {"l1": 0.3},
        {"l0": 0.02},
        {},
    ],
    ids=str,
)
def test_every_kind_of_fit(tmp_path, layout, options):
    values = wide(mean=0.5 if "center" in options else 1000)
    found, expected = both_routes(stored(tmp_path, values, layout), **options)
    assert_same_fit(found, expected, atol=1e-4)
    assert_exact(
        found, values, **{k: options[k] for k in options.keys() & {"center", "standardize"}}
    )
    assert found.converged.all()
    assert found.n_passes <= (4 if "n_nonzero" in options else 7)


def test_supports_larger_than_the_working_set(tmp_path, layout):
    values = planted(N_SAMPLES, N_FEATURES, "float32", size=150)
    found, expected = both_routes(stored(tmp_path, values, layout), n_nonzero=150)
    assert supports(found) == [list(range(start, start + 150)) for start in (0, 150, 300)]
    assert_exact(found, values)
    assert found.explained_variance.sum() > 0.999 * expected.explained_variance.sum()


@pytest.mark.parametrize("missing", ["raise", "mean", "drop_features"])
def test_land_empty_samples_and_gaps(tmp_path, layout, missing):
    values = wide()
    values[:, 90:210] = values[[0, 77]] = np.nan  # whole chunks of land, and parts of others
    if missing != "raise":
        values[100:130, 2] = values[-1, 400] = np.nan
    found, expected = both_routes(stored(tmp_path, values, layout), n_nonzero=7, missing=missing)
    assert_same_fit(found, expected, atol=1e-4)
    if missing == "drop_features":
        values[:, [2, 400]] = np.nan
    assert_exact(found, values)


def test_a_chunk_that_is_empty_in_one_sample_is_a_gap(tmp_path, layout):
    values = wide()
    values[5, 50:100] = np.nan
    with pytest.raises(spca.InputError, match=r"feature=50\b"):
        spca.fit(stored(tmp_path, values, layout), n_nonzero=8, method="reduced")


@pytest.mark.parametrize(("unit", "weight"), [(1, 1), (1e-20, 1), (1e25, 1), (1, 1e-30), (1, 1e25)])
def test_weights_and_units_of_any_size(tmp_path, layout, unit, weight):
    values = wide() * np.float32(unit)
    weights = np.linspace(1, 2, N_FEATURES) * weight
    weights[1] = 0
    path = stored(tmp_path, values, layout)
    found, expected = both_routes(path, n_nonzero=7, weights=weights)
    assert_same_fit(found, expected, atol=1e-4)
    assert_exact(found, values, weights)


def test_a_packed_grid_with_a_region(tmp_path, layout):
    grid = xr.DataArray(wide().reshape(-1, 12, 50), dims=("time", "y", "x"), name="t")
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32768}
    path = stored(tmp_path, grid, (layout[0], layout[1] // 50, 50), encoding=packing)
    region = np.arange(N_FEATURES).reshape(12, 50) % 170 < 60
    found, expected = both_routes(path, n_nonzero=8, features=region)
    assert_same_fit(found, expected, atol=1e-4)
    assert_exact(found, xr.open_zarr(path, consolidated=False).t.where(region))


def test_a_path(tmp_path, layout):
    found, expected = both_routes(stored(tmp_path, wide(), layout), spca.path, budgets=[2, 4, 8])
    for budget in (2, 4, 8):
        assert_same_fit(found.sel(budget=budget), expected.sel(budget=budget), atol=1e-4)
    assert found.n_passes <= 4


def test_sparse_files(tmp_path, layout):
    anndata = pytest.importorskip("anndata")
    values = np.floor(wide(mean=-1).clip(0))
    values[:, 30] += 5000  # a full column whose mean dwarfs its spread
    kind = scipy.sparse.csr_matrix if layout == CHUNKS["maps"] else scipy.sparse.csc_matrix
    anndata.AnnData(kind(values)).write_h5ad(tmp_path / "cells.h5ad")
    found, expected = both_routes(tmp_path / "cells.h5ad", n_nonzero=4)
    assert_same_fit(found, expected, atol=1e-4)
    assert_exact(found, values)


def test_only_the_scout_reads_more_than_the_passes_reported(tmp_path, layout):
    store = CountingStore(stored(tmp_path, wide(), layout))
    result = spca.fit(store, n_nonzero=8, method="reduced")
    scouted = [count - result.n_passes for count in store.reads.values() if count > result.n_passes]
    assert set(scouted) <= {1}
    assert len(scouted) <= 0.15 * len(store.reads)


def test_a_pass_limit_shows_in_converged(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(tuning, "MAX_PASSES", 3)
    dask.config.set(spca_costs=replace(dask.config.get("spca_costs"), probe_choices=(16,)))
    noise = np.random.default_rng(0).standard_normal((N_SAMPLES, N_FEATURES))
    with pytest.warns(spca.ConvergenceWarning):
        result = spca.fit(stored(tmp_path, noise, layout), n_nonzero=200, method="reduced")
    assert not result.converged.any()
    assert_exact(result, noise)


@pytest.mark.parametrize("shape", [(60, 1500), (1600, 1200)])
def test_data_that_fits_is_read_once(tmp_path, shape):
    values = planted(*shape, "float32", size=8)
    store = CountingStore(stored(tmp_path, values, (50, 400)))
    result = spca.fit(store, n_components=3, n_nonzero=8, method="reduced")
    assert set(store.reads.values()) == {1} == {result.n_passes}
    assert supports(result) == [list(range(start, start + 8)) for start in (0, 8, 16)]
    assert_exact(result, values)


@pytest.mark.parametrize(
    ("name", "standardize", "count", "passes"),
    [
        ("lymphoma", False, 30, 4),
        ("lymphoma", True, 2000, 7),
        ("ostia_monthly", False, 2000, 7),
        ("sst.mnmean", False, 30, 4),
        ("associated_press", False, 30, 4),
    ],
)
@pytest.mark.usefixtures("real_data")
def test_real_data_nears_the_full_answer_in_few_passes(name, standardize, count, passes, tmp_path):
    """A quick sample of `benchmarks/quality.py reduced`, which has every case."""
    values = WIDE[name]().astype("float32")
    path = stored(tmp_path / "x.zarr", values, (16, values.shape[1]))
    options = {"n_components": 5, "n_nonzero": count, "standardize": standardize}
    found = spca.fit(path, method="reduced", checkpoint=tmp_path / "streams", **options)
    best = spca.fit(path, method="covariance", **options)
    assert 1 < found.n_passes <= passes
    assert found.explained_variance.sum() >= 0.999 * best.explained_variance.sum()
