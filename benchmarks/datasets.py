"""The matrices of the quality benchmark, as float64 samples by features."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")

# The best known variance of one component with 5, 10 and 20 non-zeros.
BEST_KNOWN = {
    "pitprops": {5: 3.406155, 10: 4.172638},
    "wine": {5: 3.439779, 10: 4.594293},
    "miniboone": {5: 4.999999, 10: 9.999995, 20: 19.999883},
    "communities": {5: 4.860548, 10: 8.823616, 20: 14.326952},
    "arrhythmia": {5: 4.233204, 10: 7.539385, 20: 11.466511},
    "micromass": {5: 4.936405, 10: 9.045356, 20: 14.722013},
}


def real(name):
    if not os.environ.get("DASK_SPCA_DATA"):
        raise FileNotFoundError("DASK_SPCA_DATA is not set")
    return Path(os.environ["DASK_SPCA_DATA"]) / name


def correlation(name):
    """One of `BEST_KNOWN`, without its constant features."""
    if name == "pitprops":
        return pd.read_csv(real("benchmarks/pitprops.csv"), index_col=0).to_numpy()
    arrays = np.load(real(f"benchmarks/{name}.npz"))
    if "corr" in arrays:
        return np.nan_to_num(arrays["corr"])
    return np.corrcoef(arrays["X"][:, np.ptp(arrays["X"], axis=0) > 0], rowvar=False)


def planted(n_samples, n_features, n_factors=5, size=20, seed=0):
    """Unit noise, plus factors of falling strength that each load on `size` random features."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_samples, n_features))
    for strength in np.linspace(2, 1, n_factors):
        pattern = strength * rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size)
        features = rng.choice(n_features, size, replace=False)
        values[:, features] += rng.standard_normal((n_samples, 1)) * pattern
    return values


def smooth(n_samples, n_features, seed=0):
    """A field with a power-law spectrum and uneven variance, so that no support stands out."""
    rng = np.random.default_rng(seed)
    spectrum = np.fft.rfft(rng.standard_normal((n_samples, n_features)))
    field = np.fft.irfft(spectrum / (10 + np.arange(spectrum.shape[1])), n_features)
    return (field / field.std() + rng.standard_normal(field.shape)) * rng.uniform(1, 2, n_features)


def _field(file, variable):
    with xr.open_dataset(real(f"climate/{file}.nc"), decode_times=False) as dataset:
        values = dataset[variable].to_numpy().astype(float)
    values = values.reshape(len(values), -1)
    return values[:, ~np.isnan(values).any(axis=0)]


def _counts(name):
    return scipy.sparse.load_npz(real(f"text/{name}.npz")).toarray().astype(float)


def _pbmc():
    import h5py

    with h5py.File(real("singlecell/10x_pbmc68k_reduced.h5ad")) as file:
        return file["X"][:].astype(float)


def _sp500():
    returns = np.load(real("finance/sp500_2003_2008.npz"))["X"]
    return returns / returns.std(axis=0)  # unadjusted splits would dominate the raw returns


def _fashion_mnist():
    pixels = np.frombuffer(gzip.decompress(FASHION_MNIST.read_bytes()), np.uint8, offset=16)
    return pixels.reshape(-1, 784) / 255


AGAINST_PEERS = {
    "colon": lambda: np.log(np.load(real("genes/colon.npz"))["X"]),
    "pbmc": _pbmc,
    "sp500": _sp500,
    "A1B": lambda: _field("A1B_north_america", "air_temperature"),
    "20news": lambda: np.log1p(_counts("20news_w1000")),
    "Fashion-MNIST": _fashion_mnist,
}

WIDE = {
    "lymphoma": lambda: np.load(real("genes/lymphoma.npz"))["X"],
    "ostia_monthly": lambda: _field("ostia_monthly", "surface_temperature"),
    "sst.mnmean": lambda: _field("sst.mnmean", "sst"),
    "associated_press": lambda: _counts("associated_press"),
}


def _by_class(values, classes):
    return values[np.argsort(classes, kind="stable")]


def _classed(name, values, classes):
    arrays = np.load(real(f"{name}.npz"))
    return _by_class(arrays[values], arrays[classes])


def _all_fashion_mnist():
    def read(kind, offset):
        file = FASHION_MNIST.with_name(f"train-{kind}-ubyte.gz")
        return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=offset)

    return _by_class(read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8))


def _pbmc_by_type():
    import h5py

    with h5py.File(real("singlecell/10x_pbmc68k_reduced.h5ad")) as file:
        return _by_class(file["X"][:], file["obs"]["bulk_labels"])


def _celltypist():
    import anndata

    values = anndata.read_h5ad(real("singlecell/celltypist_sample_csr.h5ad")).X.toarray()
    return values[:, values.any(axis=0)]


def _cells():
    import zarr

    return np.log1p(zarr.open_array(real("zarr/10x-10k-subset.zarr/X"), mode="r")[...])


# Rows are sorted by class where there are classes, and by time otherwise: the worst for a scout.
SORTED = {
    "Fashion-MNIST": _all_fashion_mnist,
    "20news": AGAINST_PEERS["20news"],
    "10x-10k-subset": _cells,
    "pbmc": _pbmc_by_type,
    "celltypist": _celltypist,
    "micromass": lambda: _classed("benchmarks/micromass", "X", "species"),
    "genotypes": lambda: _classed("genes/genotypes", "G", "y"),
    "colon": lambda: np.log(_classed("genes/colon", "X", "y")),
    "lymphoma": lambda: _classed("genes/lymphoma", "X", "y"),
    "sp500": lambda: np.load(real("finance/sp500_2003_2008.npz"))["X"],
    "A1B": AGAINST_PEERS["A1B"],
    "tos": lambda: _field("tos_O1_2001-2002", "tos"),
    "bcsd": lambda: _field("bcsd_obs_1999", "pr"),
    "ERA5land": lambda: _field("ERA5land_Rwanda_20160101", "t2m"),
    **{name: WIDE[name] for name in ("ostia_monthly", "sst.mnmean", "associated_press")},
}
