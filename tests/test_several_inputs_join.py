"""Several files or objects give what the one that users would have joined by hand gives."""

import warnings

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_covariance, assert_exact, assert_same_fit, ocean, planted
from scipy.sparse import csc_matrix, csr_matrix

import dask_spca as spca
from dask_spca.cli import main

FIT = {"n_components": 2, "n_nonzero": 4}
COUNTS = np.random.default_rng(0).poisson(np.exp(planted(90, 24, mean=-2) / 4)).astype("f4")
GENES = np.array([f"g{i}" for i in range(24)], object)


def refused(match):
    return pytest.raises(spca.InputError, match=match)


def batches(*kinds):
    """Thirty cells each. All but the first have their genes in another order."""
    made = []
    for i, kind in enumerate(kinds):
        order = np.random.default_rng(i).permutation(24) if i else np.arange(24)
        obs = pd.DataFrame(index=[f"cell{n}" for n in range(30 * i, 30 * i + 30)])
        var = pd.DataFrame({"even": order % 2 == 0}, GENES[order])
        made.append(anndata.AnnData(kind(COUNTS[30 * i : 30 * i + 30, order]), obs, var))
    return made


def saved(parts, folder):
    for i, part in enumerate(parts):
        part.write_h5ad(folder / f"donor{i}.h5ad")
    return folder / "donor*.h5ad"


@pytest.mark.parametrize("method", ["covariance", "reduced"])
@pytest.mark.parametrize(
    "kinds", [[csr_matrix] * 3, [np.asarray] * 3, [csr_matrix, np.asarray, csc_matrix]]
)
def test_cells_are_matched_by_gene(kinds, method, tmp_path):
    parts = batches(*kinds)
    for data in (parts, saved(parts, tmp_path)):
        result = spca.fit(data, method=method, **FIT)
        analysed = assert_exact(result, COUNTS) * np.sqrt(89)
        assert list(result.feature.values) == list(GENES)
        scores = spca.transform(result, data)
        np.testing.assert_allclose(scores, analysed @ result.loadings.values.T, atol=1e-3)
    assert list(scores.file.values[29:31]) == ["donor0.h5ad", "donor1.h5ad"]
    assert scores["sample"].values[30] == "cell30"


@pytest.mark.parametrize("method", ["auto", "reduced"])
def test_the_file_selects_cells(method, tmp_path):
    pattern = saved(batches(csr_matrix, csr_matrix, csr_matrix), tmp_path)
    result = spca.fit(pattern, samples={"file": ["donor1.h5ad"]}, method=method, **FIT)
    assert_exact(result, COUNTS[30:60])


def test_chunks_of_scattered_genes():
    parts = batches(*[lambda values: da.from_array(values, (7, 5))] * 3)
    result = spca.fit(dict(zip("abc", parts, strict=True)), features="even", **FIT)
    assert_exact(result, np.where(np.arange(24) % 2, np.nan, COUNTS))


def test_a_collection_has_its_own_genes_and_cell_names():
    first, second = batches(csr_matrix, csr_matrix)
    parts = [first[:, 3:].copy(), second]
    collection = anndata.experimental.AnnCollection(parts, join_vars="inner", index_unique="-")
    result = spca.fit(collection, **FIT)
    assert_exact(result, COUNTS[:60, pd.Index(GENES).get_indexer(result.feature.values)])
    assert result.sizes["feature"] == 21
    assert spca.transform(result, collection)["sample"].values[30] == "cell30-1"
    with refused("to_adata"):
        spca.fit(collection[:10], **FIT)


def test_genes_that_a_file_lacks_are_dropped_only_when_asked(tmp_path):
    parts = batches(csr_matrix, csr_matrix, csr_matrix)
    parts[1] = parts[1][:, GENES[:22]].copy()
    pattern = saved(parts, tmp_path)
    with refused("donor1.h5ad.*'g22'.*drop_features.*22 genes"):
        spca.fit(pattern, **FIT)
    assert_exact(spca.fit(pattern, missing="drop_features", **FIT), COUNTS[:, :22])
    listed = spca.fit(pattern, features=list(GENES[:22]), **FIT)
    assert_exact(listed, COUNTS[:, :22])


def test_what_cannot_be_matched():
    first, second = batches(csr_matrix, csr_matrix)
    with refused("count twice"):
        spca.fit([first, first], **FIT)
    second.var["even"] = ~second.var["even"]
    with refused("'even' is not the same"):
        spca.fit([first, second], features="even", **FIT)
    second.var_names = "x" + second.var_names
    with refused("no gene in common"):
        spca.fit([first, second], **FIT)


def test_a_covariance_catches_up_with_new_files_of_cells(tmp_path):
    parts = batches(csr_matrix, csr_matrix, csr_matrix)
    covariance = spca.covariance(pattern := saved(parts[:2], tmp_path))
    parts[2].write_h5ad(tmp_path / "donor2.h5ad")
    assert_covariance(covariance.catch_up(pattern), COUNTS, 1e-5)


def cell_ranger(path, counts, early=False):
    """Two symbols recur, and since version 3 every sixth feature is an antibody."""
    matrix = csr_matrix(counts.astype("i4"))
    names, ids = np.array(["g1", *GENES[1:]], "S"), np.array("ENS" + GENES, "S")
    with h5py.File(path, "w") as file:
        group = file.create_group("GRCh38" if early else "matrix")
        group.update(data=matrix.data, indices=matrix.indices.astype("i8"), indptr=matrix.indptr)
        group["shape"] = counts.shape[::-1]
        group["barcodes"] = np.array([f"AC{i}-1" for i in range(len(counts))], "S")
        kinds = np.array(["Gene Expression"] * 5 + ["Antibody Capture"], "S")
        features = {"name": names, "id": ids, "feature_type": np.tile(kinds, 4)}
        features["genome"] = np.array(["GRCh38"] * 24, "S")
        inner = {f"features/{key}": values for key, values in features.items()}
        group.update({"gene_names": names, "genes": ids} if early else inner)
    return path


@pytest.mark.parametrize("early", [False, True])
def test_10x_as_scanpy_reads_it(early, tmp_path):
    path = cell_ranger(tmp_path / "filtered.h5", COUNTS, early)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = pytest.importorskip("scanpy.io").read_10x_h5(path)
    result = spca.fit(path, **FIT)
    assert_exact(result, expected.X)
    assert list(result.feature.values) == list(expected.var_names)
    assert list(spca.transform(result, path)["sample"].values) == list(expected.obs_names)


def test_10x_antibodies_of_several_runs(tmp_path):
    paths = []
    for i in range(2):
        (tmp_path / f"run{i}").mkdir()
        paths.append(cell_ranger(tmp_path / f"run{i}/m.h5", COUNTS[45 * i : 45 * i + 45]))
    result = spca.fit(paths, variables="Antibody Capture", n_components=1, n_nonzero=2)
    assert_exact(result, COUNTS[:, 5::6])
    assert spca.transform(result, paths).file.values[-1] == "run1/m.h5"


@pytest.mark.parametrize("name", ["matrix.mtx.gz", "counts.mtx"])
def test_mtx_gets_the_line_that_converts_it(name, tmp_path):
    (tmp_path / name).write_text("%%MatrixMarket matrix coordinate integer general\n")
    for place in (tmp_path / name, tmp_path):
        with refused(r"read_(10x_)?mtx\(.*write_h5ad"):
            spca.fit(place, **FIT)


RUNS = [ocean(40, seed=seed) for seed in range(3)]
POOLED = np.concatenate(RUNS)


@pytest.mark.parametrize(
    ("labelled", "dim"),
    [
        (lambda run, i: run.assign_coords(number=i).to_dataset(), "number"),
        (lambda run, i: run.to_dataset().assign_attrs(variant_label=f"r{i}i1p1f1"), "member"),
    ],
)
def test_members_that_say_who_they_are(labelled, dim, tmp_path):
    for i, run in enumerate(RUNS):
        labelled(run[25:], i).to_netcdf(tmp_path / f"{i}a.nc")
        labelled(run[:25], i).to_netcdf(tmp_path / f"{i}b.nc")
    result = spca.fit(tmp_path / "*.nc", **FIT)
    assert_exact(result, POOLED)
    scores = spca.transform(result, tmp_path / "*.nc")
    assert scores.dims == (dim, "time", "component")
    np.testing.assert_allclose(scores[1], spca.transform(result, RUNS[1]), atol=1e-4)


def test_members_that_only_their_files_name(tmp_path):
    for i, run in enumerate(RUNS):
        run.to_netcdf(tmp_path / f"run{i}.nc")
    with refused(r"same times.*\['member', 'time'\]"):
        spca.fit(tmp_path / "*.nc", **FIT)
    result = spca.fit(tmp_path / "*.nc", sample_dims=["member", "time"], **FIT)
    assert_exact(result, POOLED)
    assert spca.transform(result, tmp_path / "*.nc").member.values[2] == "run2.nc"
    RUNS[0][:30].to_netcdf(tmp_path / "short.nc")
    with refused("members differ in their times"):
        spca.fit(tmp_path / "*.nc", sample_dims=["member", "time"], **FIT)


def test_runs_that_follow_each_other_are_joined_in_time(tmp_path):
    for i, part in enumerate((RUNS[0][:25], RUNS[0][25:])):
        part.to_dataset().assign_attrs(variant_label=f"r{i}").to_netcdf(tmp_path / f"{i}.nc")
    assert_exact(spca.fit(tmp_path / "*.nc", **FIT), RUNS[0])


SST = ocean()
WIND = xr.DataArray(
    planted(120, 24, "f4", seed=1).reshape(120, 2, 3, 4),
    {"time": SST.time, "level": [500, 850], "lat": [-50, 0, 70], "lon": [5, 95, 185, 275]},
    name="wind",
)


def beside(*arrays):
    return np.hstack([np.reshape(np.asarray(a, float), (120, -1)) for a in arrays])


def coslat(array):
    return np.sqrt(np.cos(np.deg2rad(array.lat))).broadcast_like(array[0]).values.ravel()


def total_variance(values, weights=1.0):
    return np.nansum((values * weights).var(axis=0, ddof=1))


def test_variables_on_different_grids(tmp_path):
    SST.to_netcdf(tmp_path / "sst.nc")
    WIND.to_netcdf(tmp_path / "wind.nc")
    values, weights = beside(SST, WIND), np.append(coslat(SST), coslat(WIND))
    for data in ([SST, WIND], {"sst": SST.rename(None), "wind": WIND}, tmp_path / "*.nc"):
        result = spca.fit(data, variables=["sst", "wind"], weights="coslat", **FIT)
        assert result.loadings_wind.dims == ("component", "level", "lat_wind", "lon_wind")
        np.testing.assert_allclose(result.total_variance, total_variance(values, weights), 1e-5)
    loadings = np.hstack([result[f"loadings_{n}"].values.reshape(2, -1) for n in ("sst", "wind")])
    expected = np.nan_to_num((values - values.mean(0)) * weights) @ np.nan_to_num(loadings).T
    scores = spca.transform(result, [WIND.sortby("lat", ascending=False), SST])
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_each_grid_has_its_own_weights_and_region():
    wind = WIND.rename(lon="longitude")
    weights = {"sst": "coslat", "wind": xr.DataArray([3.0, 2, 1], {"lat": [70, 0, -50]})}
    region = {"lat": slice(-55, 35), "lon": slice(0, 100), "level": 500}
    result = spca.fit([SST, wind], weights=weights, features=region, **FIT)
    sst, wind = SST[:, 1:4, :2], WIND[:, 0, :2, :2]
    expected = total_variance(beside(sst, wind), np.append(coslat(sst), [1, 1, 2, 2]))
    np.testing.assert_allclose(result.total_variance, expected, 1e-5)


def test_a_list_that_is_not_of_variables():
    with refused("differ along 'time'"):
        spca.fit([SST[:60], WIND[60:]], **FIT)
    with refused("xarray.concat"):
        spca.fit([SST[0], SST[1], SST[2]], **FIT)


def test_a_level_and_cell_areas_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WIND.to_netcdf("wind.nc")
    area = xr.DataArray(
        np.arange(1.0, 13).reshape(3, 4), WIND[0, 0].drop_vars(["time", "level"]).coords
    )
    xr.Dataset({"areacella": area[::-1], "height": -area[::-1]}).to_netcdf("grid.nc")
    expected = spca.fit(WIND, features={"level": 850}, weights=np.sqrt(area), **FIT)
    line = "fit wind.nc --n-components 2 --n-nonzero 4 --features level=850 --overwrite --weights"
    for weights in ("grid.nc", "wind=grid.nc:areacella"):
        assert main([*line.split(), weights, "-o", "result.nc"]) == 0
        assert_same_fit(xr.load_dataset("result.nc"), expected)
    assert main([*line.split(), "grid.nc", "-o", "grid.nc"]) != 0
    assert "areacella" in xr.load_dataset("grid.nc")
