"""In every kind of table, dates and named columns label the rows, and a row count is refused."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import assert_covariance, assert_exact, ocean, planted

import dask_spca as spca

VALUES = planted(40, 12)


def frame(**others):
    table = pd.DataFrame(VALUES).add_prefix("x")
    for position, (name, values) in enumerate(others.items()):
        table.insert(2 * position, name, values)
    return table


def parquet(table, folder):
    table.to_parquet(folder / "t.parquet", row_group_size=15)
    return folder / "t.parquet"


KINDS = {
    "pandas": lambda table, _: table,
    "arrow": lambda table, _: pa.table(table),
    "polars": lambda table, _: pytest.importorskip("polars").from_pandas(table),
    "dask": lambda table, _: dd.from_pandas(table, npartitions=2),
    "parquet": parquet,
}


@pytest.fixture(params=KINDS)
def made(request, tmp_path):
    return lambda table: KINDS[request.param](table, tmp_path)


def test_labels_reach_the_scores_and_later_reads_inherit_them(made):
    dates = pd.date_range("2020-01-10", periods=40)
    table = frame(
        day=dates, id=range(40), site=["007", "NA"] * 20, note="n", junk=1e6 * VALUES[:, 0]
    )
    options = {"sample_labels": ["id", "site"], "exclude": ["note", "junk"]}
    result = spca.fit(made(table), n_nonzero=4, **options)
    assert_exact(result, VALUES)
    scores = spca.transform(result, made(table))
    assert set(scores.coords) == {"sample", "day", "id", "site", "component"}
    for name in ("day", "id", "site"):
        np.testing.assert_array_equal(scores[name], table[name])
    np.testing.assert_allclose(scores.sel(sample="2020-02"), spca.transform(result, frame())[22:])
    both = spca.covariance(table[:20], **options).update(made(table[20:]))
    assert_covariance(both, VALUES, 1e-12)


def test_a_column_that_is_no_feature_is_named_with_both_options(made):
    for column, message in ((range(7, 47), "counts the rows"), ("text", "text")):
        with pytest.raises(spca.InputError, match=f"'z'.* {message}.*sample_labels.*exclude"):
            spca.fit(made(frame(z=column)))
    with pytest.raises(spca.InputError, match="no column 'zz'"):
        spca.fit(made(frame()), exclude="zz")
    counted = frame(z=range(40))
    assert_exact(spca.fit(made(counted), features=list(counted)), counted)


def test_samples_and_terms_may_name_columns(made):
    days = pd.date_range("2020-01-12", periods=40, tz="Asia/Tokyo")  # the 1st of February is row 20
    table = frame(day=days, sample=["a", "b"] * 20, dose=np.arange(40) % 3)
    result = spca.fit(made(table), samples={"day.month": 2}, regress_out=["sample", "dose"])
    design = np.column_stack([np.ones(40), table["sample"] == "a", table.dose])[20:]
    assert_exact(result, VALUES[20:] - design @ np.linalg.lstsq(design, VALUES[20:])[0])


RISING = np.cumsum(np.arange(40) % 7 + 2)


@pytest.mark.parametrize(
    ("name", "values", "counts"),
    [
        ("z", np.arange(40.0), True),
        ("z", np.arange(40)[::-1] * 10, True),
        ("z", np.arange(40) % 20, True),
        ("z", pd.date_range("2020-01-20", periods=40).strftime("%Y%m%d").astype(int), True),
        ("customer_id", RISING, True),
        ("population", RISING, False),
        ("lipid", RISING, False),
        ("z", np.arange(40) + 0.5, False),
    ],
)
def test_what_counts_the_rows(name, values, counts):
    if counts:
        with pytest.raises(spca.InputError, match="counts the rows"):
            spca.fit(frame(**{name: values}))
    else:
        assert spca.fit(frame(**{name: values})).sizes["feature"] == 13


@pytest.mark.parametrize("also_in_files", [False, True])
def test_hive_partitions_are_labels(tmp_path, also_in_files):
    table = frame(year=[2019] * 20 + [2020] * 20, site=(["a/b"] * 10 + ["c"] * 10) * 2)
    for (year, site), part in table.groupby(["year", "site"]):
        folder = tmp_path / f"year={year}/site={site.replace('/', '%2F')}"
        folder.mkdir(parents=True)
        (part if also_in_files else part.drop(columns=["year", "site"])).to_parquet(
            folder / "p.parquet"
        )
    assert_exact(result := spca.fit(tmp_path, sample_labels="year"), VALUES)
    scores = spca.transform(result, tmp_path)
    assert (list(scores.year), list(scores.site)) == (list(table.year), list(table.site))


def test_genes_can_be_excluded():
    obs = pd.DataFrame({"batch": pd.Categorical([1, 2] * 20)}, [f"c{i}" for i in range(40)])
    var = pd.DataFrame({"mito": np.arange(12) < 2}, [f"g{i}" for i in range(12)])
    cells = anndata.AnnData(VALUES, obs, var)
    for exclude in ("mito", ["g0", "g1"], var.mito.values):
        result = spca.fit(cells, exclude=exclude)
        assert_exact(result, np.where(var.mito, np.nan, VALUES))


def test_a_region_can_be_excluded():
    result = spca.fit(ocean(), features={"lon": slice(0, 200)}, exclude={"lat": slice(-70, -50)})
    assert_exact(result, ocean().where((ocean().lon < 200) & (ocean().lat > -50)))
