"""Rewrites the tables of options.md from the declarations: `python docs/reference.py`."""

import re
from pathlib import Path

from dask_spca.options import FitOptions, OpenOptions, ReadOptions, RunOptions, TransformOptions

PAGE = Path(__file__).with_name("options.md")
TABLE = re.compile(r"\| Option \| Default \| Meaning \|\n(?:\|.*\n)+")
GROUPS = (
    OpenOptions,
    ReadOptions,
    RunOptions,
    FitOptions,
    TransformOptions,
)  # in the order of the page's tables


def tables():
    listed = set()
    for group in GROUPS:
        options = [option for option in group.declared() if option.name not in listed]
        listed.update(option.name for option in options)
        yield "| Option | Default | Meaning |\n|---|---|---|\n" + "".join(map(row, options))


def row(option):
    default = "" if option.default is None else f"`{option.default!r}` ".replace("'", '"')
    return f"| `{option.name}` | {default}| {option.help} |\n"


def current():
    remaining = tables()
    return TABLE.sub(lambda _: next(remaining), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current())
