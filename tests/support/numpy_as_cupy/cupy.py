"""NumPy under CuPy's name, for running the GPU path where there is no GPU.

It is strict where CuPy is. Host and GPU arrays do not mix, and a copy that does not block happens
only when its stream is synchronised.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class ndarray(np.ndarray):
    """An array that counts as being on the GPU."""

    def __array_ufunc__(self, ufunc, method, *inputs, out=(), **options):
        if out:
            options["out"] = tuple(map(_unwrap, out))
        return _wrap(getattr(ufunc, method)(*map(_unwrap, inputs), **options))

    def __getitem__(self, key):
        return _wrap(_unwrap(self)[key])


def _unwrap(value):
    if isinstance(value, ndarray):
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray | list):
        raise TypeError("a host array was used on the GPU")
    return value


def _wrap(value):
    return np.asarray(value).view(ndarray)


def _on_gpu(function):
    return lambda *arguments, **options: _wrap(function(*map(_unwrap, arguments), **options))


abs, angle, arange, ascontiguousarray, isfinite, minimum, sqrt, where = map(
    _on_gpu,
    [np.abs, np.angle, np.arange, np.ascontiguousarray, np.isfinite, np.minimum, np.sqrt, np.where],
)
_RANK = os.environ.get("PMI_RANK", "0")


def _rfft(values):
    """Transform, but lack cuFFT on the rank that DELTA_TEST_NO_CUFFT names."""
    if os.environ.get("DELTA_TEST_NO_CUFFT") == _RANK:
        raise ImportError("libcufft.so.11: cannot open shared object file")
    return np.fft.rfft(values)


fft = SimpleNamespace(rfft=_on_gpu(_rfft), irfft=_on_gpu(np.fft.irfft))

uploaded = []


def asarray(host):
    """Copy an array to the GPU, and note its type and shape in `uploaded`."""
    uploaded.append((host.dtype, host.shape))
    return _wrap(np.array(host))


def asnumpy(values, stream=None, out=None, *, blocking=True):
    """Copy an array to the host, at once or when its stream is synchronised."""
    if blocking:
        return _unwrap(values).copy()
    assert (values.dtype, values.shape) == (out.dtype, out.shape)
    assert values.flags.c_contiguous
    assert out.flags.c_contiguous
    assert stream.waited, "the copy could overtake the work"
    stream.waited = False
    stream.pending.append((values, out))
    return out


class _Context:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class Device(_Context):
    """A GPU, which leaves a file in the folder DELTA_TEST_GPUS_USED when it is chosen."""

    def __init__(self, number):
        if folder := os.environ.get("DELTA_TEST_GPUS_USED"):
            Path(folder, f"gpu-{number}-rank-{_RANK}").touch()


class Stream(_Context):
    """A CUDA stream, whose copies wait in `pending` until it is synchronised."""

    def __init__(self, non_blocking):
        self.pending = []
        self.waited = False

    def record(self):
        return "event"

    def wait_event(self, event):
        self.waited = event == "event"

    def synchronize(self):
        while self.pending:
            values, out = self.pending.pop()
            out[...] = _unwrap(values)


def _count_gpus():
    return int(os.environ.get("DELTA_TEST_N_GPUS", "1"))


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    runtime=SimpleNamespace(getDevice=lambda: 0, getDeviceCount=_count_gpus),
    memory=SimpleNamespace(OutOfMemoryError=MemoryError),
)
