"""dask-spca as a contender."""

import numpy as np
from stores import N_COMPONENTS, N_NONZERO

SPARSITY = {"n_components": N_COMPONENTS, "n_nonzero": N_NONZERO}


def fit(path, supports=None, **options):
    """From the path to the finished Dataset, as the first call in its process."""
    from dask_spca import fit, plan

    options = SPARSITY | options

    def planned():
        return plan(path, **options).peak_memory // 10**6

    def call():
        result = fit(path, **options)
        facts = {"passes": result.n_passes, "route": result.method, "planned MB": planned}
        if supports is not None:
            found = [set(np.flatnonzero(np.nan_to_num(row))) for row in result.loadings.values]
            # With no sparsity given, a component needs only part of its planted support.
            facts["recovered"] = all(any(f <= set(s) for f in found) for s in supports)
        return facts if result.converged.all() else facts | {"converged": False}

    return call


def planted_fit(store, **options):
    return fit, {"path": store.path, "supports": store.supports.tolist(), **options}


def programmes(path, n_genes, count, supports, advised=True):
    """From raw counts to gene programmes and every cell's scores."""
    import anndata  # noqa: F401 - no contender is charged for its imports
    import numba  # noqa: F401

    from dask_spca import fit, transform

    steps = {"preprocess": "lognorm", "highly_variable": n_genes}
    steps |= {"standardize": advised, "nonnegative": advised}

    def call():
        result = fit(path, n_components=count, n_nonzero=len(supports[0]), **steps)
        transform(result, path).compute()
        found = [set(np.flatnonzero(np.nan_to_num(row))) for row in result.loadings.values]
        recovered = sum(any(len(f & set(s)) > len(s) / 2 for f in found) for s in supports)
        return {"passes": result.n_passes + 1, "recovered": f"{recovered} of {count}"}

    return call
