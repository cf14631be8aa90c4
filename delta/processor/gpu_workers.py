"""Runs the GPU's self-test on every worker that may use one, before the processor connects."""

import logging
import socket
import time
from concurrent.futures import Executor

from delta.errors import DeltaError, InputError
from delta.processor.worker import Worker
from delta.spectral.gpu_self_test import require_working_gpus

log = logging.getLogger(__name__)

TIMEOUT_S = 300  # On its first use, CuPy compiles some dozens of kernels.


def require_gpu_workers(
    kernel_pool: Executor, worker: Worker, n_processes: int, n_threads: int
) -> None:
    """Raise InputError unless each thread of each of the pool's processes has a working GPU."""
    deadline = time.monotonic() + TIMEOUT_S
    passed: set[int] = set()
    try:
        # A task cannot be addressed to a rank. mpi4py takes idle ranks in turn, so one round does.
        while len(passed) < n_processes:
            if time.monotonic() > deadline:
                raise TimeoutError
            tests = [kernel_pool.submit(_self_test, worker, n_threads) for _ in range(n_processes)]
            passed |= {test.result(deadline - time.monotonic()) for test in tests}
    except TimeoutError:
        raise DeltaError(
            f"the GPUs' self-test did not end in {TIMEOUT_S} s: use another node, or set device "
            'to "cpu"'
        ) from None
    log.info("workers whose GPU passed the self-test: %d", n_processes * n_threads)


def _self_test(worker: Worker, n_threads: int) -> int:
    """Test the GPUs of this process's workers, and return its rank."""
    try:
        require_working_gpus(n_threads)
    except InputError as error:
        raise InputError(f"on {socket.gethostname()}, rank {worker.rank}, {error}") from None
    return worker.rank
