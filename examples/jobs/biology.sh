#!/bin/sh
# From two runs' raw counts to gene programmes and each cell's scores. Run raw_files.py first.
set -e

dask-spca fit "run*.h5ad" -o programmes.nc --preprocess lognorm --highly-variable 500 \
    --regress-out file --standardize --clip 10 --nonnegative --n-components 6 --n-nonzero 15
dask-spca show programmes.nc --plot programmes.png --table programmes.csv
dask-spca transform programmes.nc "run*.h5ad" --sample-labels cell_type \
    -o cell-scores.csv --plot cell-scores.png --by cell_type
