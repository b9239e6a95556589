"""How an option is declared, and how signatures and docstrings are made from that."""

import difflib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self, overload

from dask_spca.options.kinds import Kind


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any
    kind: Kind
    help: str


def option(default: Any, kind: Kind, help: str, *, secret: bool = False) -> Any:
    """A field of an `Options` class. `help` is one line, for docstrings, flags and the manual."""
    return field(default=default, repr=not secret, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options, checked and made plain. A group may inherit from several others."""

    def __post_init__(self) -> None:
        for each in self.declared():
            value = getattr(self, each.name)
            if value is not None or each.default is not None:
                object.__setattr__(self, each.name, each.kind.checked(each.name, value))

    @classmethod
    def declared(cls) -> Iterator[Option]:
        return (Option(f.name, f.type, f.default, **f.metadata) for f in fields(cls))

    @classmethod
    def given_to(cls, caller: str, options: Mapping[str, Any]) -> Self:
        """From the keywords of a call, with a suggestion for a misspelt one."""
        known = [each.name for each in cls.declared()]
        for name in options.keys() - known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"It takes {', '.join(known)}."
            raise TypeError(f"{caller}() has no option {name!r}. {remedy}")
        return cls(**options)

    def only[Group: Options](self, group: type[Group]) -> Group:
        return group(**{each.name: getattr(self, each.name) for each in group.declared()})


class _OfData[**P, R](Protocol):
    def __call__(self, data: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _OfBudgets[**P, R](Protocol):
    def __call__(self, data: Any, budgets: Any = None, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _OfResult[**P, R](Protocol):
    def __call__(self, result: Any, data: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _Decorator[**P](Protocol):
    """Tells editors that a function's keywords, after its own arguments, are the options `P`."""

    @overload
    def __call__[R](self, function: _OfResult[..., R]) -> _OfResult[P, R]: ...
    @overload
    def __call__[R](self, function: _OfBudgets[..., R]) -> _OfBudgets[P, R]: ...
    @overload
    def __call__[R](self, function: _OfData[..., R]) -> _OfData[P, R]: ...  # type: ignore[overload-cannot-match]


def takes[**P](group: Callable[P, Options]) -> _Decorator[P]:
    """Spell out a function's `**options` in its signature, and in its docstring's `{options}`."""
    options = list(group.declared())  # type: ignore[attr-defined]
    keywords = [
        inspect.Parameter(
            each.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=each.annotation,
        )
        for each in options
    ]
    text = "\n".join(
        f"{each.name} : default {each.default!r}\n    {each.help}." for each in options
    )

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=own + keywords)
        function.__doc__ = (inspect.getdoc(function) or "").replace("{options}", text)
        return function

    return decorate
