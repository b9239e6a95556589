"""Time and memory at ten times the rows, and on a store of twice the machine's memory."""

import psutil
from harness import arguments, compare
from ours import planted_fit
from stores import STANDARD, Store

WIDTH, CHUNK_ROWS = 500, 8_192


def ten_times_the_rows(store):
    return {
        f"{rows.shape[0]:,} rows": planted_fit(rows, memory_limit="1GB")
        for rows in (store.with_rows(0.5), store.with_rows(5))
    }


def beyond_memory(store):
    gigabytes = 4 * store.shape[0] * store.shape[1] / 1e9
    return {f"{gigabytes:.1f} GB decoded": planted_fit(store, memory_limit="2GB")}


n_rows = 2 * psutil.virtual_memory().total // (4 * WIDTH) + 1
CASES = {
    "narrow": (ten_times_the_rows, STANDARD["narrow"]),
    "medium": (ten_times_the_rows, STANDARD["medium"]),
    "huge": (beyond_memory, Store((n_rows, WIDTH), (CHUNK_ROWS, WIDTH), coarse=True)),
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for name in options.cases:
        contenders, store = CASES[name]
        compare(name, contenders(store.toy() if options.toy else store), options)
