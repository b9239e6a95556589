"""Turns the terms of `regress_out` into a design, and remembers them for later data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from dask_spca._util.arrays import Array, Floats, Index
from dask_spca._util.text import listing
from dask_spca.errors import InputError
from dask_spca.labels import dates
from dask_spca.labels.samples import Samples
from dask_spca.reductions.covariates import Design

type Kind = Literal["number", "years", "groups", "harmonics"]

MOST_COVARIATES = 2000
_HARMONICS = np.arange(1, 5)
_SHORTEST_MONTH = 27.5 / 365  # years


@dataclass(frozen=True)
class Term:
    name: str
    kind: Kind
    groups: tuple[str, ...] = ()  # that were seen; for harmonics, the months

    @property
    def covariates(self) -> list[str]:
        if self.kind == "harmonics":
            return [f"{self.name}:{wave}{k}" for wave in ("cos", "sin") for k in _HARMONICS]
        return [self.name] if self.is_line else [f"{self.name}={g}" for g in self.groups]

    @property
    def is_line(self) -> bool:
        return self.kind in ("number", "years")


@dataclass(frozen=True)
class Covariates:
    terms: tuple[Term, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.covariates]

    @classmethod
    def found(
        cls,
        names: Sequence[str],
        samples: Samples,
        numbers: Index,
        like: "Covariates | None" = None,
    ) -> "Covariates":
        """Among the samples with these numbers. An earlier batch fixes each term's kind."""
        terms = list(like.terms) if like else [Term(name, _kind(name, samples)) for name in names]
        for i, term in enumerate(terms):
            if not term.is_line:
                terms[i] = replace(term, groups=_ordered(_groups(term, samples, numbers)[1]))
        return cls(tuple(terms))._limited()

    def design(self, samples: Samples, numbers: Index) -> Design:
        positions, start = [], 0
        values: list[Floats] = []
        for term in self.terms:
            if not term.is_line:
                codes = _codes(term, samples, numbers)
            if term.kind == "groups":
                positions.append(start + codes[:, None])
                values.append(np.ones((len(numbers), 1)))
            else:
                values.append(_numbers(term, samples, numbers))
                positions.append(
                    np.broadcast_to(start + np.arange(values[-1].shape[1]), values[-1].shape)
                )
            start += len(term.covariates)
        return Design(np.hstack(positions, dtype=np.int16), np.hstack(values), start)

    def labels(self, samples: Samples) -> list[str]:
        """The samples' labels from which the design is made."""
        return [name for term in self.terms if (name := samples.origin(_label(term.name, samples)))]

    def union(self, other: "Covariates") -> "Covariates":
        terms = []
        for ours, theirs in zip(self.terms, other.terms, strict=True):
            if ours.kind != theirs.kind:
                raise InputError(
                    f"The term {ours.name!r} enters as {ours.kind} in one covariance and as "
                    f"{theirs.kind} in the other. Build one, and update it with the other's data."
                )
            terms.append(replace(ours, groups=_ordered({*ours.groups, *theirs.groups})))
        return Covariates(tuple(terms))._limited()

    def among(self, wider: "Covariates") -> Index:
        return np.asarray(pd.Index(wider.names).get_indexer(self.names))

    def about_their_mean(self, coefficients: Floats, mean: Floats) -> Floats:
        """The same fit, with each term's groups given as departures from the overall mean."""
        coefficients, start = coefficients.copy(), 0
        for term in self.terms:
            span = slice(start, start := start + len(term.covariates))
            if term.kind == "groups":
                coefficients[span] -= mean[span] @ coefficients[span]
        return coefficients

    def record(self) -> list[dict[str, Any]]:
        return [asdict(term) for term in self.terms]

    @classmethod
    def of(cls, record: Sequence[dict[str, Any]]) -> "Covariates":
        return cls(tuple(Term(t["name"], t["kind"], tuple(t["groups"])) for t in record))

    def _limited(self) -> "Covariates":
        if len(self) > MOST_COVARIATES:
            term = max(self.terms, key=lambda term: len(term.covariates))
            raise InputError(
                f"regress_out has {len(self):,} covariates, of which {term.name!r} gives "
                f"{len(term.covariates):,}, and the limit is {MOST_COVARIATES:,}. Use fewer groups."
            )
        return self


def _label(term: str, samples: Samples) -> str:
    """The label that a term is read from."""
    if term not in ("season", "trend"):
        if samples.origin(term) is None and samples.time:
            choices = ["season", "trend", *samples.names, f"{samples.time}.month"]
            raise InputError(
                f"regress_out has no term {term!r}. Choose among {listing(choices)}, or another "
                f"part of a date ({', '.join(dates.PARTS)})."
            )
        return term
    if term in samples.names and samples.time not in (None, term):
        raise InputError(
            f"regress_out={term!r} could mean the label of that name or the dates. Rename the "
            f"label, and then name it, or {term!r} for the dates."
        )
    counted = [name for name in samples.names if name.lower() == "time" and term == "trend"]
    if found := samples.time or (term in samples.names and term) or next(iter(counted), None):
        return found
    others = f" Or name a label itself: {listing(samples.names)}." * bool(samples.names)
    raise InputError(
        f"regress_out={term!r} needs dates, but no single label of the samples holds them. Give "
        f"the data a coordinate or an index of dates named 'time'.{others}"
    )


def _kind(term: str, samples: Samples) -> Kind:
    label = samples.label(_label(term, samples), "regress_out")
    if not (term == "season" and samples.time):
        dated = dates.are_dates(label.variable.values)
        return "groups" if label.grouped else "years" if dated else "number"
    times = dates.years(label.variable.values)
    if not len(steps := np.diff(np.unique(times[~np.isnan(times)]))):
        raise InputError(
            "regress_out='season' needs two dates or more, to tell monthly steps from finer ones. "
            "Start with more samples, or use 'time.month'."
        )
    return "groups" if np.median(steps) >= _SHORTEST_MONTH else "harmonics"


def _values(term: Term, samples: Samples, numbers: Index, part: str = "") -> Array:
    name = _label(term.name, samples)
    variable = samples.label(name + part, "regress_out").variable
    if term.kind != "groups" and not part:
        if (dated := dates.are_dates(variable.values)) == (term.kind == "number"):
            then, now = ("numbers", "dates") if dated else ("dates", "no dates")
            raise InputError(
                f"{term.name!r} was fitted on {then}, but here {name!r} holds {now}. Give all the "
                "data the same kind of label."
            )
        variable = variable.copy(data=dates.years(variable.values)) if dated else variable
    values = samples.per_sample(variable, numbers)
    absent = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
    if values.dtype == object:
        absent[~absent] = values[~absent] == ""  # as a table gives missing text
    if absent.any():
        raise InputError(
            f"regress_out needs {name!r} for every sample, but it is missing for "
            f"{samples.describe(int(numbers[absent.argmax()]))}. Fill it in, or leave such "
            "samples out."
        )
    return values


def _groups(term: Term, samples: Samples, numbers: Index) -> tuple[Index, list[str]]:
    """Each sample's group, among names that are the same however a number was stored."""
    monthly = term.name == "season" and samples.time is not None
    codes, found = pd.factorize(_values(term, samples, numbers, ".month" * monthly))
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in found.tolist()]
    return codes, list(map(str, whole))


def _codes(term: Term, samples: Samples, numbers: Index) -> Index:
    codes, found = _groups(term, samples, numbers)
    known = pd.Index(term.groups, dtype=object).get_indexer(found)
    if (known < 0).any():
        what = "month" if term.name == "season" else term.name
        raise InputError(
            f"The fit never saw {what}={found[known.argmin()]}, so it has no effect to remove for "
            f"it. It saw {listing(term.groups)}. Leave those samples out, or fit with them."
        )
    return np.asarray(known[codes])


def _numbers(term: Term, samples: Samples, numbers: Index) -> Floats:
    values = _values(term, samples, numbers)[:, None]
    if values.dtype.kind not in "biufm":
        raise InputError(f"{term.name!r} held numbers when it was fitted, but here it holds text.")
    if term.is_line:
        return values / np.timedelta64(1, "D") if values.dtype.kind == "m" else values.astype(float)
    angles = 2 * np.pi * (values % 1) * _HARMONICS
    return np.hstack([np.cos(angles), np.sin(angles)])


def _ordered(groups: Any) -> tuple[str, ...]:
    """Whole numbers by size, then text."""
    return tuple(sorted(set(groups), key=lambda g: (not g.isdigit(), len(g) * g.isdigit(), g)))
