"""Programmes of 20 genes each from the counts of blood cells, handed back to scanpy.

The data is the reduced PBMC 68k set (10x Genomics) that scanpy bundles.
"""

import scanpy as sc

import dask_spca as spca

# The bundle keeps logarithms of counts per 10,000. A raw file would need none of these lines.
adata = sc.datasets.pbmc68k_reduced().raw.to_adata()
adata.X = adata.X.expm1().multiply(adata.obs[["n_counts"]].to_numpy() / 1e4).rint().tocsr()

steps = {"preprocess": "lognorm", "highly_variable": 500, "clip": 10, "standardize": True}
result = spca.fit(adata, n_components=6, n_nonzero=20, nonnegative=True, **steps)
spca.annotate(adata, result)

scores = sc.get.obs_df(adata, obsm_keys=[("X_spca", i) for i in range(6)])
cell_types = scores.groupby(adata.obs["bulk_labels"], observed=True).mean().idxmax()
genes = spca.top_features(result, n=6).groupby("component")["feature"].agg(" ".join)
for names, cell_type in zip(genes, cell_types, strict=True):
    print(f"{cell_type:<30}{names}")

sc.pp.neighbors(adata, use_rep="X_spca", method="gauss")
print("Links between neighbouring cells:", adata.obsp["connectivities"].nnz)
