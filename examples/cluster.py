"""The same fit on this process's threads and, with a checkpoint, on two worker processes.

The data is the handwritten digits (Alpaydin and Kaynak, UCI) that scikit-learn bundles.
"""

import tempfile
from pathlib import Path

import zarr
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits

import dask_spca as spca


def report(label, store, **options):
    result = spca.fit(store, n_components=4, n_nonzero=8, **options)
    print(f"{label}: {result.cumulative_variance_ratio[-1]:.4%}")


if __name__ == "__main__":  # workers import this file
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "digits.zarr")
        zarr.create_array(store, data=load_digits().images, chunks=(100, 8, 8))
        report("threads", store)

        # For a real cluster, replace this with its own Client.
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
        with cluster, Client(cluster):
            report("workers", store, checkpoint=Path(folder, "checkpoint"))
