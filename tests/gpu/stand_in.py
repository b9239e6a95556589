"""A strict imitation of CuPy on NumPy, so that the GPU's code also runs where there is no card.

As CuPy does, it refuses to mix its arrays with NumPy's or to turn into one unasked. It shows
nothing about streams, speed or the card's own arithmetic.
"""

import sys
from collections import Counter
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

moved = Counter()  # bytes, by direction
card = SimpleNamespace(
    mem_info=(2**36, 2**36),
    attributes={"MultiProcessorCount": 100, "SingleToDoublePrecisionPerfRatio": 2},
    pci_bus_id="0",
    synchronize=lambda: None,
)


def _held(value, host=False):
    if isinstance(value, list | tuple):
        return type(value)(_held(item, host) for item in value)
    if isinstance(value, np.ndarray) and value.ndim and not host:
        raise TypeError("A NumPy array was mixed with an array on the GPU.")
    return value._values if isinstance(value, ndarray) else value


def _wrapped(value):
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _call(function, arguments, keywords):
    if "initial" in keywords or ("where" in keywords and function is not np.copyto):
        raise TypeError(f"CuPy's {function.__name__} takes neither `initial` nor `where`.")
    with np.errstate(all="ignore"):
        return _wrapped(function(*_held(arguments), **{k: _held(v) for k, v in keywords.items()}))


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("An array on the GPU was turned into NumPy's without `get`.")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return _call(ufunc, arguments, keywords) if method == "__call__" else NotImplemented

    def __array_function__(self, function, _, arguments, keywords):
        return _call(function, arguments, keywords)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("flags", "data"):
            raise AttributeError(name)
        found = getattr(self._values, name)
        return (lambda *a, **k: _call(found, a, k)) if callable(found) else _wrapped(found)

    def __getitem__(self, index):
        return _wrapped(self._values[_held(index, host=True)])

    def __setitem__(self, index, value):
        self._values[_held(index, host=True)] = _held(value)

    def __len__(self):
        return len(self._values)

    def __bool__(self):
        return bool(self._values)

    def __float__(self):
        return float(self._values)

    def get(self, order="C"):
        moved["down"] += self._values.nbytes
        return self._values.copy(order)


def _asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return ndarray(np.asarray(values._values, dtype))
    copy = np.array(values, dtype)  # first, since other threads count while it is made
    moved["up"] += copy.nbytes
    return ndarray(copy)


def _syrk(trans, values, out, beta):
    assert (trans, beta, values.dtype) == ("T", 1, out.dtype)
    out += np.triu(values.T @ values)


class _Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()

    def synchronize(self):
        pass


def _module(name, **contents):
    module = ModuleType(name)
    vars(module).update(contents)
    return module


def _making(function):
    return lambda *arguments: ndarray(function(*arguments))


MODULES = {
    "cupy": _module(
        "cupy",
        ndarray=ndarray,
        asarray=_asarray,
        concatenate=np.concatenate,
        **{function.__name__: _making(function) for function in (np.empty, np.zeros, np.ones)},
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int),
        cuda=SimpleNamespace(
            Device=lambda: card,
            Stream=_Stream,
            get_current_stream=_Stream,
            runtime=SimpleNamespace(CUDARuntimeError=type("CUDARuntimeError", (Exception,), {})),
        ),
    ),
    "cupy.cublas": _module("cupy.cublas", syrk=_syrk),
    "cupyx": _module("cupyx", empty_pinned=np.empty),
}


def install(monkeypatch):
    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    moved.clear()
