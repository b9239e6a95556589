"""What every kind of input is first turned into, and how its variables are chosen."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.labels.storable import Coordinates
from dask_spca.table import Storage


@dataclass(frozen=True)
class Field:
    """One array, and all that says what its numbers mean."""

    storage: Storage
    name: str | None = None
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)  # the CF ones have yet to be applied
    # The CF attributes that xarray has applied, with the stored type as "dtype". Files that it
    # has joined may each have their own.
    applied: tuple[Mapping[str, Any], ...] = ()
    store_fill: Any = None  # what zarr or HDF5 returns where nothing was written
    netcdf: bool = False  # then netCDF's default fill value stands there
    seen_as_nan: tuple[Any, ...] = ()  # stored values that the user's own object shows as NaN
    zeros_became_nan: bool = False
    unmasked_fills: tuple[Any, ...] = ()  # of zarr arrays that a lazy expression reads as they are
    causes: tuple[str, ...] = ()  # in words, the rules for missing values that a reader applied
    coordinates: Coordinates | None = None  # if the other fields may have different ones


@dataclass(frozen=True)
class Contents:
    fields: list[Field]
    # The coordinates that span only the given dimensions. Those of samples can be long.
    coordinates: Callable[[Collection[str]], Coordinates] = lambda dims: {}
    time_dims: Collection[str] = ()
    member_dims: Collection[str] = ()  # of an ensemble, whose members are samples by default
    masks: Any = None  # a DataFrame whose columns can select features
    files: tuple[Path, ...] = ()  # every local file read, other than those of a zarr folder
    is_table: bool = False  # then the columns that `exclude` names are gone already


@dataclass(frozen=True)
class Wanted:
    """The variables that were asked for, or else those that an earlier result used."""

    asked: Sequence[Any] | None
    earlier: tuple[str | None, ...] = ()
    earlier_columns: Collection[Any] = ()  # its feature labels, if it may have been a table
    earlier_dims: Collection[str] = ()  # its feature dimensions
    sample_labels: Sequence[Any] = ()
    mentioned: Sequence[str] = ()  # by other options; these are labels too, if they are columns
    exclude: Any = ()
    for_scores: bool = False

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys([*map(str, self.sample_labels), *self.mentioned]))

    def require_labels(self, names: Collection[str], others: Collection[str] = ()) -> None:
        """Later data need not have the columns that an earlier result set aside."""
        unknown = sorted({*map(str, self.sample_labels), *others} - set(names))
        if unknown and not self.earlier:
            raise InputError(
                f"There is no column {listing(unknown)}. Check sample_labels and exclude against "
                f"{listing(names)}."
            )

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.asked or self.earlier if name is not None]

    def among(self, names: Collection[str], candidates: Collection[str]) -> list[str]:
        if self.asked:
            for name in map(str, self.asked):
                if name not in names:
                    raise InputError(
                        f"There is no variable {name!r}. Set variables to "
                        f"{listing(candidates or names)}."
                    )
            return list(map(str, self.asked))
        if self.earlier and all(name in names for name in self.earlier):
            return list(map(str, self.earlier))
        if not candidates:
            raise InputError("The input holds no numeric array. Check the path or the group.")
        if self.earlier and None not in self.earlier:
            raise InputError(
                f"The input lacks {listing(n for n in self.earlier if n not in names)}, which was "
                f"used before. If another stands for it, set variables to {listing(candidates)}."
            )
        if len(candidates) > 1:
            raise InputError(
                "The input has several variables. Set variables to one or more of "
                f"{listing(candidates)}."
            )
        return list(candidates)
