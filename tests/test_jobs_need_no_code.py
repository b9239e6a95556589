"""Three users' jobs run from raw files to tables and pictures, on the command line alone."""

import contextlib
import runpy
import shlex
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dask_spca.cli import main

JOBS = Path(__file__).parents[1] / "examples/jobs"


@pytest.fixture(scope="module")
def raw_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):  # those of scanpy
        runpy.run_path(JOBS / "raw_files.py")
    return folder


@pytest.fixture
def run(raw_files, monkeypatch):
    def run(job):
        script = (JOBS / job).read_text().replace("\\\n", "")
        first, *commands = filter(None, (shlex.split(s, comments=True) for s in script.split("\n")))
        assert (first, {words[0] for words in commands}) == (["set", "-e"], {"dask-spca"})
        for words in commands:
            assert main(words[1:]) == 0
            if "--plot" in words:
                assert plt.imread(words[words.index("--plot") + 1]).std() > 0.05

    monkeypatch.chdir(raw_files)
    return run


def test_the_climate_job_finds_el_nino(run):
    run("climate.sh")
    sst = xr.concat([xr.load_dataarray(file) for file in sorted(Path().glob("sst_*.nc"))], "time")
    indices = pd.read_csv("sst-indices.csv", parse_dates=["time"])
    np.testing.assert_array_equal(indices.time, sst.time)
    # The eastern and the central Pacific: the longitudes of Niño 1+2 and of Niño 4.
    for name, box in {"component_1": slice(270, 280), "component_2": slice(160, 210)}.items():
        months = sst.sel(longitude=box).mean(["latitude", "longitude"]).groupby("time.month")
        assert np.corrcoef(indices[name], months - months.mean())[0, 1] > 0.9
    assert indices.component_1.std() == pytest.approx(1, rel=1e-4)
    assert list(pd.read_csv("sst-cells.csv").component.value_counts()) == [300, 300]


def test_the_biology_job_finds_b_cells(run):
    run("biology.sh")
    genes, cells = pd.read_csv("programmes.csv"), pd.read_csv("cell-scores.csv")
    number = genes[genes.feature == "CD79A"].component.iloc[0]
    assert cells.groupby("cell_type")[f"component_{number}"].mean().idxmax() == "CD19+ B"
    assert list(cells.file.value_counts()) == [350, 350]


def test_the_finance_job_finds_the_sectors(run):
    run("finance.sh")
    baskets = pd.read_csv("baskets.csv").groupby("component").feature.agg(sorted)
    assert list(baskets) == [[f"{s} {firm}" for firm in "ABCDEF"] for s in ("Bank", "Oil", "Chip")]
    assert xr.load_dataset("baskets.nc").n_samples == len(
        pd.bdate_range("2021-01-04", "2022-12-31")
    )
    scores = pd.read_csv("basket-scores.csv", parse_dates=["Date"])
    assert list(scores) == ["Date", "component_1", "component_2", "component_3"]
    np.testing.assert_array_equal(scores.Date, pd.bdate_range("2021-01-04", periods=750))
