"""The code in the README, the manual and the examples runs, and says what it should."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import planted

from dask_spca.cli import main
from dask_spca.options import FitOptions
from dask_spca.results.result import SCHEMA

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block after the comment <!-- not run --> needs a cluster or an account.
BLOCK = re.compile(r"(?<!not run -->\n)^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
EXAMPLES = {
    "sea_surface_temperature": r"strongest in \w+ (2006|2009)",  # the record's two El Niños
    "gene_programmes": r"CD19\+ B .*CD79A",
    "topics": r"(?m)^6:( \w+){8}$",
    "streaming": r"updated: (240 years, .*)\none pass: \1",
    "cluster": r"threads: (.*)\nworkers: \1",
}


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    coords = {
        "time": xr.date_range("2000-01", periods=48, freq="MS"),
        "lat": np.linspace(-55, 55, 12),
        "lon": np.arange(0.0, 360, 10),
    }
    sst = xr.DataArray(planted(48, 432, size=30).reshape(48, 12, 36), coords, name="sst")
    with pytest.warns(UserWarning, match="Consolidated"):
        sst.chunk(time=12).to_zarr("sst.zarr")
    for year, maps in sst.groupby("time.year"):
        maps.to_netcdf(f"sst_{year}.nc")
    genes = pd.DataFrame({"highly_variable": np.arange(60) < 40}, [f"g{i}" for i in range(60)])
    cells = pd.DataFrame({"batch": list("ab") * 50}, [f"c{i}" for i in range(100)])
    anndata.AnnData(planted(100, 60, mean=30).round(), cells, genes).write_h5ad("cells.h5ad")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
@pytest.mark.usefixtures("users_folder")
def test_a_page_runs(page):
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for words in re.findall(r"(?m)^dask-spca (.*)", code):
            assert main(shlex.split(words)) == 0, words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_option_and_variable_is_in_the_manual():
    options = [option.name for option in FitOptions.declared()]
    for page, names in (("options", options), ("result", SCHEMA)):
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    command = [sys.executable, ROOT / f"examples/{name}.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert re.search(EXAMPLES[name], done.stdout), done.stdout
