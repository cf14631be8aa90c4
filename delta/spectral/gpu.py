"""A GPU, through CuPy: its two streams, and the transfers to and from it."""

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
    """For one thread. Results are copied down on one stream while the other computes the next."""

    def __init__(self, number: int) -> None:
        self.xp = cupy = _cupy()
        self._device = cupy.cuda.Device(number)
        with self._device:
            self._computing = cupy.cuda.Stream(non_blocking=True)
            self._copying = cupy.cuda.Stream(non_blocking=True)
        self._in_transit: list[GpuArray] = []

    @contextmanager
    def working(self) -> Iterator[None]:
        """When it is left, every download is complete."""
        with self._device, self._computing:
            try:
                yield
            except self.xp.cuda.memory.OutOfMemoryError as error:
                raise DeltaError(
                    f"the GPU's memory ran out ({error}): use shorter chunks, or fewer ranks a card"
                ) from None
            finally:
                self._computing.synchronize()
                self._copying.synchronize()
                self._in_transit.clear()

    def download(self, values: GpuArray, out: NDArray[Any]) -> None:
        values = self.xp.ascontiguousarray(values)
        self._in_transit.append(values)  # or CuPy would hand its memory to the next result
        self._copying.wait_event(self._computing.record())
        self.xp.asnumpy(values, stream=self._copying, out=out, blocking=False)

    def host_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Pinned, so that a copy into it needs no CPU. CuPy reuses such memory."""
        with self._device:
            array: NDArray[Any] = import_module("cupyx").empty_pinned(shape, dtype)
        return array


class _Gpus(threading.local):
    def __init__(self) -> None:
        self.by_number: dict[int, Gpu] = {}
        self.share: int | None = None


_gpus, _worker_threads = _Gpus(), count()


def current_gpu() -> Gpu:
    """The one that CuPy is set to."""
    return _card(_cupy().cuda.runtime.getDevice())


def worker_gpu() -> Gpu:
    """A node's ranks, or a process's threads, take its cards in turn."""
    if _gpus.share is None:
        turn = launcher_number(LOCAL_RANK_VARIABLES, default=0) + next(_worker_threads)
        _gpus.share = turn % count_gpus()
    return _card(_gpus.share)


def require_gpu() -> None:
    _cupy()


def count_gpus() -> int:
    return int(_cupy().cuda.runtime.getDeviceCount())


def _card(number: int) -> Gpu:
    if number not in _gpus.by_number:
        _gpus.by_number[number] = Gpu(number)
    return _gpus.by_number[number]


def _cupy() -> Any:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        cause = next((line for line in str(error).splitlines() if line.strip("= ")), "")
        raise InputError(
            f'device is "gpu", but CuPy cannot be imported ({cause}): install it, as with '
            'the extra "gpu", or set device to "cpu"'
        ) from None
    if not cupy.cuda.is_available():
        raise InputError(
            'device is "gpu", but CUDA finds no GPU here: run on a node with one, check '
            'CUDA_VISIBLE_DEVICES and the driver, or set device to "cpu"'
        )
    return cupy
