"""Signatures, docstrings, flags, the manual and the estimator all follow the declarations."""

import doctest
import inspect
import runpy
from pathlib import Path

import pytest
from helpers import planted

import dask_spca as spca
from dask_spca.cli import main
from dask_spca.options import CovarianceOptions, FitOptions, TransformOptions

GROUPS = {
    "fit": FitOptions,
    "path": FitOptions,
    "plan": FitOptions,
    "covariance": CovarianceOptions,
    "transform": TransformOptions,
}
DEFAULTS = {option.name: option.default for option in FitOptions.declared()}


@pytest.mark.parametrize("name", GROUPS)
def test_help_shows_every_option_in_python_and_on_the_command_line(name, capsys):
    function = getattr(spca, name)
    with pytest.raises(SystemExit):
        main([name, "--help"])
    flags, parameters = capsys.readouterr().out, inspect.signature(function).parameters
    for option in GROUPS[name].declared():
        assert parameters[option.name].default == option.default
        assert f"\n{option.name} : " in function.__doc__
        assert f"--{option.name.replace('_', '-')}" in flags
    assert "\nReturns\n" in function.__doc__
    (example,) = doctest.DocTestFinder().find(function)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0


def test_the_reference_is_current():
    reference = runpy.run_path(str(Path(__file__).parents[1] / "docs/reference.py"))
    assert reference["PAGE"].read_text() == reference["current"](), "Run docs/reference.py"


def test_the_estimator_has_the_same_options_and_defaults():
    expected = {name: DEFAULTS[name] for name in DEFAULTS.keys() - {"checkpoint", "device"}}
    assert spca.SparsePCA().get_params() == expected | {"progress": False}


@pytest.mark.parametrize("name", [name for name in DEFAULTS if isinstance(DEFAULTS[name], bool)])
def test_all_switches_take_the_same_values(name):
    assert getattr(FitOptions(**{name: 1}), name) is True
    with pytest.raises(spca.InputError, match=f"{name} must be True or False"):
        spca.fit(planted(), **{name: 2})
