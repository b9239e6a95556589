"""Which samples a scout reads."""

import math

from dask_spca._util.arrays import GOLDEN
from dask_spca.table import Grid, Table
from dask_spca.table.grid import Box

SCOUTED = 0.1  # of the samples
_BOXES = 8  # at least, where the chunks allow: sorted data differs from place to place
_ENOUGH_ROWS = 2**15  # more would show little else


def halves(table: Table, blocks: Grid) -> tuple[list[Box], list[Box]]:
    """Two interleaved sets of boxes, each within a block. With one chunk, the second is empty."""
    holding = table.holding_rows(blocks)
    rows = max(1, math.ceil(SCOUTED * table.rows_read / _BOXES))
    box_rows = min(blocks.largest, max(rows, table.samples.largest))
    wanted = min(SCOUTED * table.rows_read, max(_ENOUGH_ROWS, _BOXES * box_rows))
    count = 2 * max(1, round(wanted / box_rows / 2))
    chosen: list[Box] = []
    for i in range(count):
        # Irregular spacing, so that no season or other period lines up with it.
        number, within = divmod((i + (i + 1) * GOLDEN % 1) / count * len(holding), 1)
        pieces = table.samples.divide(blocks[holding[int(number)]], rows)
        pieces = [piece for piece in pieces if len(table.rows_in(piece))]
        if (box := pieces[int(within * len(pieces))]) not in chosen:
            chosen.append(box)
    return chosen[::2], chosen[1::2]
