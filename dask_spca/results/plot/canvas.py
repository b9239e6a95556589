"""What all pictures share: where their panels go, their colours and their words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_spca._util.extras import require
from dask_spca._util.text import percent, printable
from dask_spca.errors import InputError

POSITIVE, NEGATIVE, GREY, LAND = "#b2182b", "#2166ac", "0.45", "0.85"
_LONGEST_LABEL = 40
_MOST_PANELS = 200


@dataclass(frozen=True)
class Layout:
    count: int
    columns: int
    panel_size: tuple[float, float]  # inches

    @property
    def rows(self) -> int:
        return math.ceil(self.count / self.columns)

    @property
    def size(self) -> tuple[float, float]:
        return self.columns * self.panel_size[0], self.rows * self.panel_size[1]

    def panels(self, ax: Any, figure: Any) -> list[Any]:
        """The user's axes, or new ones on the user's figure or on a new figure."""
        if ax is not None and figure is not None:
            raise InputError("Pass either ax or figure, not both.")
        if ax is not None:
            if len(given := list(np.ravel(ax))) < self.count:
                raise InputError(
                    f"This picture has {self.count} panels, but ax holds {len(given)}. Pass an "
                    "Axes for each, or a figure, or choose fewer with .sel(component=...)."
                )
            return given[: self.count]
        if self.count > _MOST_PANELS:
            raise InputError(
                f"This picture would have {self.count:,} panels, and {_MOST_PANELS} is the most. "
                "Choose components or levels with .sel(...), or with --components."
            )
        figure = figure or new_figure(self.size)
        cells = figure.add_gridspec(self.rows, self.columns)
        return [figure.add_subplot(cells[i]) for i in range(self.count)]


def new_figure(size: tuple[float, float]) -> Any:
    pyplot = require("matplotlib.pyplot", "plot", "Plotting")
    return pyplot.figure(figsize=size, layout="compressed")


def title(component: int, share: float | None, *parts: str) -> str:
    """`share` is the component's share of adjusted variance, where it is known."""
    explained = "" if share is None else f" ({percent(share)} adjusted variance)"
    return ", ".join([f"Component {component}{explained}", *filter(None, parts)])


def entitle(ax: Any, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=9)


def add_colour_key(ax: Any, drawn: Any, label: str) -> None:
    """An inset, which is as high as the panel whatever its shape."""
    key = ax.figure.colorbar(drawn, cax=ax.inset_axes([1.02, 0, 0.025, 1]))
    key.set_label(label, fontsize=9)
    key.ax.tick_params(labelsize=8)


def open_frame(ax: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def caption(name: object, attrs: Mapping[Any, Any]) -> str:
    units = str(attrs.get("units", "1"))
    return literal(name) + ("" if units == "1" else f" [{literal(units)}]")


def literal(value: object) -> str:
    """Users' text, short, and not mistaken for matplotlib's mathematics."""
    text = printable(value)
    short = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return short.replace("$", r"\$")
