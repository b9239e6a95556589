#!/bin/sh
# From a spreadsheet of daily returns to baskets and their series. Run raw_files.py first.
set -e

dask-spca fit returns.csv -o baskets.nc --exclude Nr --missing mean --samples Date=2021:2022 \
    --standardize --n-components 3 --n-nonzero 6
dask-spca show baskets.nc --plot baskets.png --table baskets.csv
dask-spca transform baskets.nc returns.csv -o basket-scores.csv --plot basket-scores.png
