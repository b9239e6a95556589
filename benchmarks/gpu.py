"""A full covariance on a GPU, beside its three ceilings, the CPU and a plain CuPy loop.

Rates are in decoded bytes. The stores repeat 2 GB of chunks through hard links, so that they stay
in the page cache however long they are.
"""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from harness import arguments, compare, print_table

# Features; samples of the long store, and of a short one that the CPU can finish.
CASES = {"2000": (2000, 16_000_000, 2_000_000), "20000": (20_000, 2_400_000, 200_000)}
CHUNK_CELLS, DISTINCT_CHUNKS = 4_000_000, 128
SUMMED_ROWS = 4096


def written(folder, width, n_samples, like=None):
    rows = CHUNK_CELLS // width
    array = zarr.create_array(folder, shape=(n_samples, width), chunks=(rows, width), dtype="f4")

    def write(i):
        values = np.random.default_rng(i).standard_normal((rows, width), "float32")
        array[i * rows : (i + 1) * rows] = values

    first = 0 if like else DISTINCT_CHUNKS
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(first)))
    for i in range(first, n_samples // rows):
        (folder / f"c/{i}").mkdir(parents=True)
        os.link((like or folder) / f"c/{i % DISTINCT_CHUNKS}/0", folder / f"c/{i}/0")
    return folder


def _rate(call, size, repeats=3):
    """Of the best run, in GB/s."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return size / min(times) / 1e9


def decoding(store):
    from numcodecs import Zstd

    def lane(first):
        raw, out = np.empty(5 * CHUNK_CELLS, "u1"), np.empty(CHUNK_CELLS, "f4")
        for i in range(first, 8 * DISTINCT_CHUNKS, cores):
            with (store / f"c/{i}/0").open("rb") as file:
                Zstd().decode(raw[: file.readinto(raw.data)], out)

    with ThreadPoolExecutor(cores := os.cpu_count()) as pool:
        return _rate(lambda: list(pool.map(lane, range(cores))), 32 * DISTINCT_CHUNKS * CHUNK_CELLS)


def ceilings(store, width):
    import cupy
    import cupyx
    from cupy.cublas import syrk

    def on_card(call, size):
        return _rate(
            lambda: ([call() for _ in range(8)], cupy.cuda.Device().synchronize()), 8 * size
        )

    host = cupyx.empty_pinned((SUMMED_ROWS, width), "float32")
    host[...] = np.random.default_rng(0).standard_normal(host.shape, "float32")
    block = cupy.asarray(host)
    rates = {"decoding": decoding(store), "copy": on_card(lambda: block.set(host), host.nbytes)}
    products = [
        on_card(lambda a=a, out=out: syrk("T", a, out, beta=1), host.nbytes)
        for a in (block, block.astype(float))
        for out in [cupy.zeros((width, width), a.dtype)]
    ]
    return rates | {"cuBLAS": max(products)}


def ours(store, device):
    import dask_spca

    if device == "gpu":
        import cupy  # noqa: F401
    return lambda: dask_spca.covariance(store, device=device)


def plain_loop(store):
    """In float32 and without centring, which is less than we do."""
    import cupy

    def call():
        array = zarr.open_array(store, mode="r")
        (n_samples, width), rows = array.shape, array.chunks[0]
        step = rows * -(-SUMMED_ROWS // rows)
        total = cupy.zeros((width, width), "float32")
        for start in range(0, n_samples, step):
            block = cupy.asarray(array[start : start + step])
            total += block.T @ block
        total.get()

    return call


def main():
    import cupy

    options = arguments(__doc__, CASES)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "CuPy", cupy.__version__)
    for width, long, short in map(CASES.get, options.cases):
        with tempfile.TemporaryDirectory() as folder:
            store = written(Path(folder, "long.zarr"), width, long)
            brief = str(written(Path(folder, "short.zarr"), width, short, store))
            contenders = {
                "gpu": (ours, {"store": brief, "device": "gpu"}),
                "cpu": (ours, {"store": brief, "device": "cpu"}),
                "plain CuPy loop": (plain_loop, {"store": brief}),
            }
            compare(f"{short:,} x {width:,}", contenders, options)
            whole = {"gpu": (ours, {"store": str(store), "device": "gpu"})}
            (runs,) = compare(f"{long:,} x {width:,}", whole, options).values()
            rates = ceilings(store, width)
            lowest, rates["ours"] = min(rates.values()), 4 * long * width / runs.seconds / 1e9
            rows = {
                k: {"GB/s": f"{v:.1f}", "of lowest": f"{v / lowest:.0%}"} for k, v in rates.items()
            }
            print_table(f"{width:,} features", rows)


if __name__ == "__main__":
    main()
