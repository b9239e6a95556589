#!/bin/sh
# From yearly files of sea-surface temperature to maps and monthly indices. Run raw_files.py first.
set -e

dask-spca path "sst_*.nc" -o sst-path.nc --features longitude=120:290 --regress-out season \
    --weights coslat --n-components 2 --budgets 100 300
dask-spca show sst-path.nc --budget 300 --plot sst-maps.png --kind loadings --table sst-cells.csv
dask-spca transform sst-path.nc "sst_*.nc" --budget 300 --unit-variance \
    -o sst-indices.csv --plot sst-indices.png
