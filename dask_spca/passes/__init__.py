"""Plans passes over a table and runs them on dask. It knows no labels."""
