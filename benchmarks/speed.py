"""A whole sparse fit beside other libraries' dense PCA and the floor."""

import peers
from harness import arguments, compare
from ours import planted_fit
from stores import STANDARD

if __name__ == "__main__":
    options = arguments(__doc__, STANDARD)
    for name in options.cases:
        store = STANDARD[name].toy() if options.toy else STANDARD[name]
        where = {"path": store.path}
        contenders = {
            "dask-spca": planted_fit(store),
            "full covariance": planted_fit(store, method="covariance"),
            "floor": (peers.floor, where),
            "scanpy PCA": (peers.scanpy_pca, where),
            "dask.array.cov": (peers.dask_cov, where),
            "dask-ml PCA": (peers.dask_ml_pca, where),
            "xeofs SparsePCA": (peers.xeofs_pca, {**where, "sparse": True}),
        }
        compare(name, contenders, options)
