"""Arrays on a GPU. NumPy's functions take them, so the same code runs on both kinds.

Blocks and the sums that grow with them lie on the GPU. Vectors with a value per feature, such as
means, stay on the host, and `namespace(block).asarray` sends them over.
"""

import socket
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from dask_spca._util.arrays import Array
from dask_spca._util.extras import require
from dask_spca.errors import InputError

_PROCESSOR_RATE = 3.5e11  # floating-point operations a second, in a large matrix product


@dataclass(frozen=True)
class Card:
    place: tuple[str, str]  # its host and bus, by which workers are seen to share it
    memory: int  # free bytes
    rate: float  # floating-point operations a second


def find_card() -> Card:
    """This process's GPU, or an error that names what is missing."""
    cupy = require("cupy", "gpu", "device='gpu'")
    try:
        device = cupy.cuda.Device()
        free = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise InputError(
            f"device='gpu' needs an NVIDIA GPU and its driver, and CuPy finds none ({error}). "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'."
        ) from None
    rate = _PROCESSOR_RATE * device.attributes["MultiProcessorCount"]
    return Card((socket.gethostname(), device.pci_bus_id), free, rate)


@cache
def has_quick_float64() -> bool:
    """Cards for science multiply float64 about as fast as float32. Others take 32 times longer."""
    import cupy

    return bool(cupy.cuda.Device().attributes["SingleToDoublePrecisionPerfRatio"] <= 2)


def is_on_gpu(values: Any) -> bool:
    return isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))


def namespace(values: Any) -> Any:
    """The module that makes arrays where `values` lies: CuPy or NumPy."""
    return sys.modules["cupy"] if is_on_gpu(values) else np


def on_host(values: Any) -> Any:
    """Of CuPy's dense or sparse arrays, a copy. Others are returned as they are."""
    if is_on_gpu(values):
        return values.get(order="A")
    return values.get() if type(values).__module__.startswith("cupyx.") else values


def on_gpu(values: Array) -> Any:
    import cupy

    return cupy.asarray(values)
