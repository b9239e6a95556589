"""`python -m dask_spca`."""

import sys

from dask_spca.cli import main

if __name__ == "__main__":
    sys.exit(main())
