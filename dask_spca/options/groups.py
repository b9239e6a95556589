"""The options of reading, running and scaling, and the groups that each call takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, get_args

from dask_spca.errors import InputError
from dask_spca.options import kinds, selections
from dask_spca.options.csv import CSV_OPTIONS
from dask_spca.options.declaring import Options, option
from dask_spca.options.kinds import NAMES, SWITCH, Kind, choice
from dask_spca.options.solving import SolverOptions

Method = Literal["auto", "covariance", "reduced"]


def _one_name(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise InputError(f"{name} must name one label of the samples, not {value!r}.")
    return value


@dataclass(frozen=True, kw_only=True)
class OpenOptions(Options):
    """How an input becomes a table."""

    variables: str | Sequence[str] | None = option(
        None, NAMES, "Arrays of a store or Dataset, or a matrix of an AnnData; else the only one"
    )
    sample_dims: str | int | Sequence[str | int] | None = option(
        None, NAMES, "The dimensions of samples, by name or position; else time, or the first"
    )
    feature_names: Any = option(None, kinds.LABELS, "Names for an unlabelled matrix's columns")
    sample_labels: str | Sequence[str] | None = option(
        None, NAMES, "Columns of a table or of `obs` that label the rows; dates always do"
    )
    exclude: Any = option(
        None, selections.EXCLUSION, "Columns or features to drop, given as `features`"
    )
    missing: Literal["raise", "mean", "drop_features"] = option(
        "raise",
        choice("raise", "mean", "drop_features"),
        "For gaps: `raise`, fill with the `mean`, or `drop_features`",
    )
    fill_value: float | Literal["auto"] | None = option(
        "auto", kinds.FILL_VALUE, "The value that means missing, or `None`; else the file says"
    )
    precision: Literal["auto", "float64"] = option(
        "auto",
        choice("auto", "float64"),
        "Products are float32 for float32 and integers of up to 16 bits, unless this is `float64`",
    )
    storage_options: Mapping[str, Any] | None = option(
        None, kinds.CREDENTIALS, "For fsspec, to read a URL", secret=True
    )

    csv_options: Mapping[str, Any] | None = option(
        None, CSV_OPTIONS, "What a CSV file leaves open, such as `date_format`; errors name them"
    )

    def lasting(self) -> dict[str, Any]:
        """What later reads of like data inherit. Credentials are never among it."""
        is_nan = self.fill_value != self.fill_value  # JSON has no NaN, which masks nothing anyway
        by_name = isinstance(self.exclude, tuple)  # only then may it concern a table's columns
        of_tables = {
            "sample_labels": self.sample_labels,
            "exclude": self.exclude if by_name else None,
            "csv_options": self.csv_options,
        }
        return {name: value for name, value in of_tables.items() if value} | {
            "sample_dims": self.sample_dims,
            "missing": self.missing,
            "fill_value": None if is_nan else self.fill_value,
            "precision": self.precision,
        }


@dataclass(frozen=True, kw_only=True)
class ReadOptions(OpenOptions):
    """Which of the table's values are analysed, and how they are prepared, in this order."""

    features: Any = option(
        None,
        selections.SELECTION,
        "A mask, labels, ranges of coordinates, or a `var` column; else all",
    )
    samples: Any = option(
        None,
        selections.SELECTION,
        "As `features`, with `obs` columns and parts of dates such as `time.month`; else all",
    )
    preprocess: Literal["log1p", "lognorm"] | None = option(
        None,
        choice("log1p", "lognorm"),
        "For counts: `log1p`, or `lognorm`, which first scales each sample to a total of 10,000",
    )
    highly_variable: int | None = option(
        None, kinds.whole_number(1), "Keep so many features, by scanpy's default rule"
    )
    clip: float | None = option(
        None,
        kinds.one_number("a positive number", lambda x: x > 0),
        "Limit values to so many standard deviations from their feature's mean",
    )
    regress_out: str | Sequence[str] | None = option(
        None,
        selections.TERMS,
        "Terms to remove: `season`, `trend`, labels of the samples or parts of dates",
    )

    @property
    def _named_labels(self) -> list[str]:
        return [*selections.names_in(self.samples), *map(str, self.regress_out or ())]

    @property
    def mentioned_labels(self) -> list[str]:
        """Those of the samples that the options name; `time` too, for `time.month`."""
        names = self._named_labels
        return list(dict.fromkeys([*names, *map(selections.without_date_part, names)]))

    def lasting(self) -> dict[str, Any]:
        chosen = {
            name: selections.recorded(getattr(self, name)) for name in ("features", "samples")
        }
        steps = ("preprocess", "highly_variable", "clip", "regress_out")
        return super().lasting() | chosen | {name: getattr(self, name) for name in steps}


@dataclass(frozen=True, kw_only=True)
class MemoryOptions(Options):
    memory_limit: int | str | None = option(
        None,
        kinds.SIZE,
        "Per process, in bytes or as `4GB`; else 60% of the machine, job or smallest worker",
    )

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else int(self.memory_limit)


@dataclass(frozen=True, kw_only=True)
class RunOptions(MemoryOptions):
    """How passes run. These do not change what is computed."""

    checkpoint: str | PathLike[str] | None = option(
        None, kinds.FOLDER, "A folder that keeps progress, from which a killed pass resumes"
    )
    progress: bool | None = option(None, SWITCH, "Show a bar; else on a terminal or in a notebook")
    device: Literal["cpu"] = option("cpu", kinds.DEVICE, "Where passes run; `gpu` is refused")


@dataclass(frozen=True, kw_only=True)
class Scaling(Options):
    """How features are centred and scaled. It acts on a covariance, so it costs no pass."""

    center: bool = option(True, SWITCH, "Subtract the means")
    standardize: bool = option(False, SWITCH, "Scale each feature to unit variance")
    weights: Any = option(
        None,
        kinds.WEIGHTS,
        "`coslat` for area, a value per feature, or a dict of those by variable. The command also "
        "takes a file of cell areas",
    )


@dataclass(frozen=True, kw_only=True)
class Resampling(Options):
    """How halves of the samples are fitted, to show which components are real."""

    resamples: int | None = option(
        None,
        kinds.whole_number(1),
        "Split the samples in two so many times, and compare the fits of the halves",
    )
    resample_by: str | None = option(
        None,
        Kind(_one_name, {"metavar": "NAME"}),
        "Groups that a split keeps together, such as `time.year` or `donor`; else runs of samples",
    )


# Fields are listed from the last base to the first.
@dataclass(frozen=True, kw_only=True)
class TransformOptions(MemoryOptions, OpenOptions):
    """What `transform` takes."""

    unit_variance: bool = option(
        False, SWITCH, "Divide each score by its standard deviation in the fit, to make an index"
    )


@dataclass(frozen=True, kw_only=True)
class CovarianceOptions(RunOptions, ReadOptions):
    """What `covariance` takes."""


@dataclass(frozen=True, kw_only=True)
class FitOptions(CovarianceOptions, Resampling, Scaling, SolverOptions):
    """What `fit`, `path` and `plan` take."""

    method: Method = option(
        "auto",
        choice(*get_args(Method)),
        "The route: the full `covariance`, or `reduced`, which never forms it",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resample_by and not self.resamples:
            raise InputError("resample_by has no effect without resamples. Add resamples=20.")

    @property
    def _named_labels(self) -> list[str]:
        return [*super()._named_labels, *filter(None, [self.resample_by])]
