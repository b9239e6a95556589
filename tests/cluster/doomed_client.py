"""`doomed_client.py URL OPTIONS N`: a fit that dies halfway through writing its Nth file."""

import json
import os
import signal
import sys
from itertools import count

from rigs import small_tasks

import dask_spca as spca

url, options, fatal_write = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3])
writes, fsync = count(1), os.fsync


def die_or_sync(file):
    if next(writes) == fatal_write:
        os.ftruncate(file, os.fstat(file).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(file)


os.fsync = die_or_sync
with small_tasks():
    spca.fit(url, **options)
