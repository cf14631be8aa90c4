"""Access to GPUs through CuPy: choosing one, its CUDA streams, and copying results to the host."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from typing import Any

from numpy.typing import DTypeLike, NDArray

from delta.errors import DeltaError, InputError
from delta.runtime.machine import LOCAL_RANK_VARIABLES, launcher_number

GpuArray = Any


class Gpu:
    """One thread's handle on a GPU. It must not be shared between threads.

    It has two CUDA streams, so that one result is copied to the host while the next is computed.

    Attributes
    ----------
    xp
        The CuPy module.
    """

    def __init__(self, number: int) -> None:
        cupy = _import_cupy()
        self.xp = cupy
        self._device = cupy.cuda.Device(number)
        with self._device:
            self._compute_stream = cupy.cuda.Stream(non_blocking=True)
            self._copy_stream = cupy.cuda.Stream(non_blocking=True)
        self._in_transit: list[GpuArray] = []

    @contextmanager
    def activated(self) -> Iterator[None]:
        """Make this GPU and its compute stream current. On exit, wait for every download."""
        with self._device, self._compute_stream:
            try:
                yield
            except self.xp.cuda.memory.OutOfMemoryError as error:
                raise DeltaError(
                    f"the GPU's memory ran out ({error}): use shorter chunks, or "
                    "fewer ranks per GPU"
                ) from None
            finally:
                self._compute_stream.synchronize()
                self._copy_stream.synchronize()
                self._in_transit.clear()

    def download(self, values: GpuArray, out: NDArray[Any]) -> None:
        """Start to copy `values` into the host array `out`. Call this inside `activated`."""
        values = self.xp.ascontiguousarray(values)
        self._in_transit.append(values)  # Otherwise CuPy would reuse its memory too soon.
        self._copy_stream.wait_event(self._compute_stream.record())
        self.xp.asnumpy(values, stream=self._copy_stream, out=out, blocking=False)

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an empty host array in pinned memory, so that a download into it needs no CPU.

        CuPy reuses such memory once it is freed.
        """
        with self._device:
            array: NDArray[Any] = import_module("cupyx").empty_pinned(shape, dtype)
        return array


class _Gpus(threading.local):
    """Each thread's GPU handles, and the device number that `worker_gpu` has assigned to it."""

    def __init__(self) -> None:
        self.by_number: dict[int, Gpu] = {}
        self.assigned_device: int | None = None


_gpus = _Gpus()
_worker_threads = count()


def current_gpu() -> Gpu:
    """Return this thread's handle on CuPy's current device."""
    return thread_gpu(_import_cupy().cuda.runtime.getDevice())


def worker_gpu() -> Gpu:
    """Return this worker's GPU."""
    if _gpus.assigned_device is None:
        _gpus.assigned_device = device_number(next(_worker_threads))
    return thread_gpu(_gpus.assigned_device)


def device_number(thread: int) -> int:
    """Return the GPU of a process's n-th worker. A node's ranks or threads get them round-robin."""
    return (launcher_number(LOCAL_RANK_VARIABLES, default=0) + thread) % count_gpus()


def require_gpu() -> None:
    """Raise InputError unless CuPy can be imported and finds a GPU."""
    _import_cupy()


def count_gpus() -> int:
    """Return the number of GPUs that CUDA finds, or raise InputError if it finds none."""
    return int(_import_cupy().cuda.runtime.getDeviceCount())


def thread_gpu(number: int) -> Gpu:
    """Return this thread's handle on a device, creating it on first use."""
    if number not in _gpus.by_number:
        _gpus.by_number[number] = Gpu(number)
    return _gpus.by_number[number]


def _import_cupy() -> Any:
    """Return CuPy, or raise InputError with a remedy if it is missing or finds no GPU."""
    try:
        cupy = import_module("cupy")
    except Exception as error:
        raise InputError(
            f'device is "gpu", but CuPy cannot be imported ({root_cause(error)}): install it, '
            'as with the extra "gpu", or set device to "cpu"'
        ) from error
    try:
        if cupy.cuda.runtime.getDeviceCount():
            return cupy
        cause = ""
    except RuntimeError as error:  # This is how CUDA says that there is no driver, or no GPU.
        cause = f" ({root_cause(error)})"
    raise InputError(
        f'device is "gpu", but CUDA finds no GPU here{cause}: run on a node with one, check '
        'CUDA_VISIBLE_DEVICES and the driver, or set device to "cpu"'
    )


def root_cause(error: BaseException) -> str:
    """Return the first line of the error that began it all, which CuPy wraps in general advice."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
