"""A layer imports only from the layers below it, and the core needs none of the extras."""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dask_spca

ROOT = Path(dask_spca.__file__).parent
LAYERS = [
    "__main__",
    "cli",
    "estimator",
    "api",
    "streaming",
    "results",
    "fitting",
    "inputs",
    "labels",
    "passes",
    "preparation",
    "table",
    "reductions",
    "solver",
    "options",
    "_util",
    "errors",
]
EXTRAS = {
    "anndata",
    "cartopy",
    "duckdb",
    "h5py",
    "matplotlib",
    "netCDF4",
    "numba",
    "pyarrow",
    "sklearn",
}


def imported_by(file):
    package = ".".join(file.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def name_of(file):
    return ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


def module_of(name):
    while name and name not in IMPORTS:
        name = name.rpartition(".")[0]
    return name


IMPORTS = {name_of(file): set(imported_by(file)) for file in ROOT.rglob("*.py")}


def layer_of(name):
    """The subpackage or module of ours, or the other library."""
    return name.removeprefix("dask_spca.").partition(".")[0]


def used_by(layer):
    names = (name for module in IMPORTS if layer_of(module) == layer for name in IMPORTS[module])
    return set(map(layer_of, names)) - {layer}


def test_a_folder_imports_only_those_below_it():
    assert set(map(layer_of, IMPORTS)) == {"dask_spca", *LAYERS}
    for position, layer in enumerate(LAYERS):
        assert used_by(layer) & {"dask_spca", *LAYERS[:position]} == set(), layer
    assert "solver" in used_by("fitting")
    assert len(list(ROOT.glob("*.py"))) <= 6


def test_the_architecture_page_lists_the_folders_in_that_order():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    assert re.findall(r"(?m)^\| `(\w+)(?:/|\.py)` \|", page) == LAYERS


def test_no_modules_form_a_cycle():
    modules = {module: set(map(module_of, names)) - {module} for module, names in IMPORTS.items()}
    assert "dask_spca.results.result" in modules["dask_spca.api"]
    graphlib.TopologicalSorter(modules).prepare()


@pytest.mark.parametrize(
    ("layer", "unknown"),
    [
        ("solver", {"dask", "distributed", "xarray", "zarr", "pandas"}),
        ("reductions", {"dask", "distributed", "xarray", "zarr", "pandas", "solver"}),
        ("table", {"xarray", "pandas", "reductions", "solver"}),
        ("passes", {"xarray", "pandas"}),
        ("inputs", {"passes", "solver"}),
    ],
)
def test_what_a_layer_does_not_know(layer, unknown):
    assert "numpy" in used_by(layer)
    assert not used_by(layer) & unknown


def test_help_loads_no_numpy_and_the_demo_needs_no_extra():
    script = f"""
import contextlib, sys
sys.modules.update(dict.fromkeys({sorted(EXTRAS)}))
from dask_spca.cli import main
with contextlib.suppress(SystemExit):
    main(["fit", "--help"])
assert "numpy" not in sys.modules
sys.exit(main(["demo"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--n-nonzero" in done.stdout
    assert "largest loadings" in done.stdout


def test_every_public_name_loads():
    for name in dir(dask_spca):
        assert getattr(dask_spca, name) is not None
    with pytest.raises(AttributeError):
        dask_spca.fitt  # noqa: B018
