"""Each step, on each route, gives the result of data that was prepared beforehand."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import (
    CountingStore,
    assert_covariance,
    assert_exact,
    assert_same_fit,
    planted,
    reopened,
    stored,
    supports,
    table,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from raw_data import (
    ROUTES,
    cells,
    climate,
    clipped,
    days,
    groups,
    harmonics,
    lognorm,
    on_route,
    residuals,
    scores_of,
    variable_genes,
)

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.passes.planning.costs import Route
from dask_spca.preparation import logarithm
from dask_spca.table.file_storage import NpyStorage

SPARSITY = {"n_components": 2, "n_nonzero": 4}
ANOMALIES = {"regress_out": ["season", "trend"]}


def anomalies(data):
    return residuals(data, groups(data.time.dt.month), days(data))


def climate_store(path, data, route):
    return stored(path, data, (len(data), 1, 4) if route == Route.BY_COLUMNS else (7, 5, 8))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("gaps", ["none", "empty samples", "mean", "drop_features"])
def test_anomalies(tmp_path, route, gaps):
    data = climate(dtype="float32", cycle=100)
    if gaps != "none":
        data[[0, 50]] = np.nan
    if gaps in ("mean", "drop_features"):
        data[::12, 0, 1] = data[100:130, 4, 4] = np.nan  # the first never has a January
    expected, options = anomalies(data), {**ANOMALIES, **SPARSITY, "standardize": True}
    if gaps == "drop_features":
        expected[:, [1, 36]] = np.nan
    options["missing"] = gaps if gaps == "drop_features" else "mean"
    with on_route(route) as method:
        result = spca.fit(climate_store(tmp_path, data, route), method=method, **options)
    assert_exact(result, expected, standardize=True, rtol=2e-5)
    assert_same_fit(result, spca.fit(expected, missing="mean", standardize=True, **SPARSITY), 1e-4)
    scores = scores_of(result, expected)
    scores[np.isnan(expected).all(axis=1)] = np.nan
    np.testing.assert_allclose(spca.transform(result, data), scores, atol=1e-4)


def test_a_few_samples_are_their_own_factor():
    data = climate(36, n_lon=30)
    data[3] = np.nan
    assert spca.plan(data, method="reduced").route == Route.FACTORED
    assert_exact(spca.fit(data, method="reduced", **ANOMALIES, **SPARSITY), anomalies(data))


@pytest.mark.parametrize("rows", [1, 30, 5000])
@pytest.mark.parametrize("freq", ["MS", "D"])
def test_float32_keeps_anomalies_under_a_thousand_times_their_variance(rows, freq):
    data = climate(1500 if rows > 1 else 400, freq, "float32", cycle=np.sqrt(2000))
    expected = anomalies(data) if freq == "MS" else residuals(data, harmonics(data), days(data))
    with on_route(Route.FULL):
        assert_covariance(spca.covariance(data.chunk(time=rows), **ANOMALIES), expected, 1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_cells_that_the_covariates_explain_are_constant(tmp_path, route):
    data = climate(dtype="float32")
    data[:, 4] = -1.8  # ice
    data[:, 3] = (280 + 9 * np.sin(data.time.dt.month.values[:, None]) + days(data) / 999).astype(
        "f"
    )
    with on_route(route) as method:
        options = {"method": method, "standardize": True, "n_components": 4, "n_nonzero": 6}
        result = spca.fit(climate_store(tmp_path, data, route), **ANOMALIES, **options)
    assert max(map(max, supports(result))) < 24
    assert float(result.total_variance) == pytest.approx(22)


@pytest.mark.parametrize(
    ("calendar", "year"), [("360_day", 360), ("noleap", 365), (None, 365.2425)]
)
def test_harmonics_follow_the_calendar_even_within_one_season(calendar, year):
    data = climate(2000, "D", calendar=calendar)
    winter = data[data.time.dt.month.isin([12, 1, 2])]
    found = spca.covariance(data, regress_out="season", samples={"time.month": [12, 1, 2]})
    assert_covariance(found, residuals(winter, harmonics(winter, year)), 1e-6)


def test_collinear_terms_and_constants_are_ordinary():
    data = climate().assign_coords(
        run=("time", np.full(240, 0.1)), huge=("time", 1e9 + np.arange(240))
    )
    terms = ["season", "time.month", "time.season", "run", "huge", "trend", "time"]
    expected = residuals(data, groups(data.time.dt.month), days(data), np.arange(240))
    assert_covariance(spca.covariance(data, regress_out=terms), expected, 1e-7)


def test_members_of_an_ensemble_are_groups(tmp_path):
    members = [climate(48) * (1 + i) for i in range(3)]
    data = xr.concat(members, pd.Index(list("abc"), name="member")).transpose("time", ...)
    chosen = {"member": ["a", "c"], "time": slice("1990-06", "1992")}
    found = spca.covariance(
        stored(tmp_path, data, (5, 2, 5, 8)),
        sample_dims=["member", "time"],
        samples=chosen,
        regress_out=["member", "season"],
    )
    flat = data.sel(chosen).stack(sample=["member", "time"]).transpose("sample", ...)
    expected = residuals(flat, groups(flat.member), groups(flat.time.dt.month))
    assert_covariance(found, expected, 1e-10)


@settings(max_examples=25)
@given(
    route=st.sampled_from(ROUTES),
    kind=st.sampled_from(["csr", "csc", "dense", "int16", "dask"]),
    samples=st.booleans(),
    preprocess=st.sampled_from(["log1p", "lognorm"]),
    highly_variable=st.sampled_from([None, 60]),
    clip=st.sampled_from([None, 1.5, 4]),
    regress_out=st.sampled_from([None, ["batch"], ["batch", "donor", "age"]]),
    standardize=st.booleans(),
)
def test_drawn_steps_on_counts(route, kind, samples, standardize, **steps):
    adata = cells()
    counts = adata.X.toarray()
    kept = adata.obs["passed"].to_numpy() | (not samples)
    obs, expected = adata.obs[kept], counts[kept].astype(float)
    expected = lognorm(expected) if steps["preprocess"] == "lognorm" else np.log1p(expected)
    used = variable_genes(expected, 60) if steps["highly_variable"] else np.ones(120, bool)
    expected = clipped(expected, steps["clip"]) if steps["clip"] else expected
    terms = [
        obs[t].to_numpy() if t == "age" else groups(obs[t]) for t in steps["regress_out"] or ()
    ]
    expected = np.where(used, residuals(expected, *terms), np.nan)
    adata.X = {
        "csr": adata.X,
        "csc": adata.X.tocsc(),
        "dense": counts.copy(),
        "int16": counts.astype("int16"),
        "dask": da.from_array(adata.X, (70, -1), asarray=False).persist(),
    }[kind]
    route = (
        Route.BY_ROWS if (route, steps["preprocess"]) == (Route.BY_COLUMNS, "lognorm") else route
    )
    with on_route(route) as method:
        options = {"samples": "passed" if samples else None, "standardize": standardize}
        result = spca.fit(adata, method=method, **options, **steps, **SPARSITY)
    assert_exact(result, expected, standardize=standardize, rtol=2e-5)
    scores = spca.transform(result, adata).values[kept]
    np.testing.assert_allclose(scores, scores_of(result, expected), atol=2e-5)
    np.testing.assert_array_equal(table(adata.X.compute() if kind == "dask" else adata.X), counts)


def test_totals_count_features_that_are_not_selected_and_skip_gaps():
    counts = cells().X.toarray()
    counts[5], counts[9, 100] = 0, np.nan
    totals = np.nansum(counts, axis=1, keepdims=True, dtype=float)
    expected = np.log1p(1e4 * counts / np.maximum(totals, 1))[:, :30]
    for data in (counts, scipy.sparse.csr_array(counts)):
        found = spca.covariance(data, preprocess="lognorm", features=np.arange(120) < 30)
        assert_covariance(found, expected, 1e-5)


def test_sparse_gaps_have_no_residual():
    adata = cells()
    adata.X.data[::40] = np.nan
    found = spca.covariance(adata, regress_out=["batch", "age"], missing="mean")
    expected = residuals(adata.X.toarray(), groups(adata.obs["batch"]), adata.obs["age"])
    assert_covariance(found, expected, 1e-5)


def test_steps_apply_to_unpacked_values(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    path = stored(tmp_path, climate(), (50, 5, 8), encoding=packing)
    data = xr.open_zarr(path, consolidated=False)["sst"].load()
    expected = clipped(np.log1p(table(data)[:, :20]), 1.5)
    found = spca.covariance(path, preprocess="log1p", clip=1.5, features=np.arange(40) < 20)
    assert_covariance(found, expected, 1e-5)
    result = spca.fit(path, **ANOMALIES, **SPARSITY)
    np.testing.assert_allclose(
        spca.transform(result, path), scores_of(result, anomalies(data)), atol=1e-4
    )


def test_real_counts_have_scanpys_variable_genes(real_data):
    path = real_data / "singlecell/celltypist_sample_csr.h5ad"
    adata = anndata.read_h5ad(path)
    expected = variable_genes(scipy.sparse.csr_matrix(lognorm(adata.X)), 500)
    result = spca.fit(path, preprocess="lognorm", highly_variable=500, **SPARSITY)
    np.testing.assert_array_equal(result.feature_mean.notnull(), expected)


@pytest.mark.parametrize("suffix", [".zarr", ".nc"])
def test_a_saved_fit_of_a_base_period_scores_and_rebuilds_any_other(tmp_path, suffix):
    data = climate()
    base = {"time": slice("1992", "2001")}
    options = {"samples": base, "features": {"lat": slice(-60, -30)}, "n_components": 16, "l1": 0}
    result = reopened(spca.fit(data, **ANOMALIES, **options), tmp_path / f"result{suffix}")
    assert result.n_samples == 120
    assert '"samples": {"time": {"from": "1992", "to": "2001"}}' in result.attrs["options"]
    assert '"features": {"lat": {"from": -60, "to": -30}}' in result.attrs["options"]
    design = np.hstack([groups(data.time.dt.month), days(data)])
    effects = np.linalg.lstsq(design[24:144], table(data)[24:144, :16])[0]
    trend = result.covariate_effect.sel(covariate="trend").values.ravel()[:16]
    np.testing.assert_allclose(trend, 365.2425 * effects[-1], atol=1e-9)
    january = result.covariate_effect.sel(covariate="season=1").values.ravel()[:16]
    np.testing.assert_allclose(january, effects[0] - effects[:12].mean(axis=0), atol=1e-8)
    scores = spca.transform(result, data)
    expected = np.pad(table(data)[:, :16] - design @ effects, ((0, 0), (0, 24)))
    np.testing.assert_allclose(scores, scores_of(result, expected), atol=1e-8)
    np.testing.assert_allclose(spca.transform(result, data[200]), scores[200], atol=1e-10)
    np.testing.assert_allclose(
        spca.inverse_transform(result, scores)[:, :2], data[:, :2], atol=1e-7
    )
    one = result.sel(component=2)
    np.testing.assert_allclose(spca.transform(one, data)[:, 0], scores[:, 1], atol=1e-10)


def test_a_path_and_the_estimator_take_raw_data():
    adata, steps = cells(), {"preprocess": "lognorm", "regress_out": "batch", "clip": 3}
    expected = spca.fit(adata, **steps, **SPARSITY)
    assert_same_fit(spca.path(adata, [4, 6], n_components=2, **steps).sel(budget=4), expected)
    scores = spca.transform(expected, adata)
    found = spca.SparsePCA(**steps, **SPARSITY).fit_transform(adata)
    np.testing.assert_allclose(found, scores, atol=1e-6)
    rebuilt = spca.inverse_transform(expected, scores).values
    means = pd.DataFrame(clipped(lognorm(adata.X), 3)).groupby(adata.obs["batch"].to_numpy()).mean()
    np.testing.assert_allclose(
        rebuilt[adata.obs["batch"] == 1].mean(axis=0), means.loc[1], atol=1e-5
    )


def test_a_tables_columns_can_be_terms():
    adata = cells()
    frame = adata.to_df().iloc[:, :20].join(adata.obs[["donor", "age"]])
    found = spca.covariance(frame, regress_out="age", samples={"donor": "bo", "age": slice(30, 60)})
    rows = frame[(frame["donor"] == "bo") & frame["age"].between(30, 60)]
    assert_covariance(found, residuals(rows.iloc[:, :20], rows["age"]), 1e-5)


@pytest.mark.parametrize(
    ("options", "reads"),
    [
        ({**ANOMALIES, "preprocess": "lognorm", "missing": "mean"}, 1),
        ({**ANOMALIES, "clip": 3, "preprocess": "log1p", "highly_variable": 20}, 2),
    ],
)
@pytest.mark.parametrize("route", [Route.FULL, Route.KEPT])
def test_only_the_chunks_of_chosen_samples_are_read_and_steps_share_passes(
    tmp_path, route, options, reads
):
    store = CountingStore(stored(tmp_path, climate(), (3, 5, 8)))
    with on_route(route) as method:
        options = {**options, "samples": {"time.month": [2, 3, 10]}, "method": method, **SPARSITY}
        assert spca.fit(store, **options).n_passes == reads
        found = {key: count for key, count in store.reads.items() if key.startswith("sst")}
        assert found == {f"sst/c/{i}/0/0": reads for i in range(80) if i % 4 in (0, 3)}
        plan = spca.plan(store, **options)
    assert (plan.passes, plan.shape[0]) == (reads, 60)
    assert plan.bytes_to_read == reads * climate().nbytes // 2


@pytest.mark.parametrize(
    ("samples", "rows"),
    [
        (np.arange(240) % 7 == 0, range(0, 240, 7)),
        (slice("1991-11", "1992"), range(22, 36)),
        ("1995", range(60, 72)),
        (["1990-02", "1991-03-01"], [1, 14]),
        ({"time": slice(None, np.datetime64("1990-04-01"))}, range(4)),
        ({"time.year": slice(1991, 1992), "time.season": "JJA"}, [17, 18, 19, 29, 30, 31]),
    ],
    ids=str,
)
@pytest.mark.parametrize("calendar", [None, "360_day"])
def test_ways_to_choose_samples(samples, rows, calendar):
    data = climate(calendar=calendar)
    assert_covariance(spca.covariance(data, samples=samples), data[list(rows)], 1e-12)


def test_raw_sea_temperatures_give_el_nino(real_data, tmp_path):
    file, result, scores = real_data / "climate/sst.mnmean.nc", tmp_path / "a.nc", tmp_path / "b.nc"
    flags = ["--regress-out", "season", "trend", "--weights", "coslat"]
    assert main(["fit", str(file), *flags, "-o", str(result)]) == 0
    assert main(["transform", str(result), str(file), "-o", str(scores)]) == 0
    box = xr.load_dataset(file)["sst"].sel(lat=slice(5, -5), lon=slice(190, 240))
    nino34 = anomalies(box.mean(["lat", "lon"]))[:, 0]
    assert abs(np.corrcoef(xr.load_dataarray(scores)[:, 0], nino34)[0, 1]) > 0.95


def test_raw_counts_give_the_interferon_programme(real_data, tmp_path):
    file = real_data / "singlecell/celltypist_sample_csr.h5ad"
    flags = "--preprocess lognorm --highly-variable 2000 --clip 10 --standardize --nonnegative"
    flags += " --n-components 8 --n-nonzero 20"
    assert main(["fit", str(file), *flags.split(), "-o", str(tmp_path / "a.nc")]) == 0
    programmes = spca.top_features(tmp_path / "a.nc", n=20).groupby("component")["feature"].agg(set)
    assert any({"IFIT1", "IFIT3", "RSAD2"} <= genes for genes in programmes)


def test_chosen_cells_of_a_file_are_kept_in_memory(tmp_path):
    adata, chosen = cells(), np.arange(300) % 100 < 30
    adata.write_h5ad(tmp_path / "cells.h5ad")
    with on_route(Route.KEPT) as method:
        result = spca.fit(tmp_path / "cells.h5ad", samples=chosen, method=method, **SPARSITY)
    assert_exact(result, adata.X[chosen])


def test_scattered_rows_of_a_file_without_chunks_are_read_together(tmp_path, monkeypatch):
    values, boxes, read = planted(), [], NpyStorage.read
    np.save(tmp_path / "a.npy", values)
    monkeypatch.setattr(NpyStorage, "read", lambda *given: boxes.append(given[1]) or read(*given))
    found = spca.covariance(tmp_path / "a.npy", samples=np.arange(300) % 2 == 0)
    assert_covariance(found, values[::2], 1e-12)
    assert len(boxes) < 8


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_quick_logarithm_has_the_accuracy_of_float32(monkeypatch, order):
    monkeypatch.setattr(logarithm, "_only_log_is_quick", lambda: True)
    values = np.r_[0, np.nan, np.inf, np.geomspace(1e-30, 1e38, 99_997)].astype("float32")
    values = values.reshape((500, 200), order=order)[:, :190]
    expected = np.log1p(values.astype(float))
    np.testing.assert_allclose(logarithm.log1p(values, out=values), expected, rtol=5e-7)
