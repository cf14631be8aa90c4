"""Creates the executors of the STFT pool and the kernel pool, from threads or from MPI ranks."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeVar

from delta.config.placement import format_cpu_list
from delta.placement.affinity import AffinityGroup
from delta.processor.mpi.launch import Launch, is_under_mpi4py_futures
from delta.runtime.watchdog import WATCHDOG
from delta.runtime.watchdog_process import TICK_S

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_HOSTS_LISTED = 4


class Pools(NamedTuple):
    """The executors of the two pools, and each worker's CPUs as a list such as "0-3"."""

    stft: Executor
    kernels: Executor
    workers_cpus: list[str]


class LimitedExecutor(Executor):
    """Passes tasks on to another executor, with at most `size` of them unfinished at once."""

    def __init__(self, executor: Executor, size: int) -> None:
        self._executor = executor
        self._free_slots = threading.Semaphore(size)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Wait until the limit allows another task, and then submit it."""
        while not self._free_slots.acquire(timeout=TICK_S):
            WATCHDOG.check()
        try:
            future = self._executor.submit(fn, *args, **kwargs)
        except BaseException:
            self._free_slots.release()
            raise
        future.add_done_callback(lambda _: self._free_slots.release())
        return future


def open_pools(
    launch: Launch, initializer: Callable[..., None], *arguments: Any
) -> AbstractContextManager[Pools]:
    """Return a context that starts the pools and shuts them down.

    Once it is entered, `initializer(launch.affinity, *arguments)` has run on every worker rank.
    """
    if not launch.n_worker_ranks:
        return _one_thread_pool(launch) if launch.is_one_pool else _thread_pools(launch)
    setup = {"initializer": initializer, "initargs": (launch.affinity, *arguments)}
    if launch.is_one_pool:
        return _one_rank_pool(launch, setup)
    if launch.has_separate_pools:
        return _separate_rank_pools(launch, setup)
    return _shared_rank_pools(launch, setup)


@contextmanager
def _thread_pools(launch: Launch) -> Iterator[Pools]:
    """Make each pool of threads of this process."""

    def affinity_group() -> AffinityGroup:
        return AffinityGroup(launch.affinity, launch.n_workers)

    with (
        ThreadPoolExecutor(launch.sizes.stft, "stft", affinity_group().bind_next) as stft,
        ThreadPoolExecutor(launch.sizes.kernels, "kernels", affinity_group().bind_next) as kernels,
    ):
        log.info("worker threads: %d in the STFT pool, %d in the kernel pool", *launch.sizes)
        yield Pools(stft, kernels, affinity_group().granted_cpu_sets())


@contextmanager
def _one_thread_pool(launch: Launch) -> Iterator[Pools]:
    """Let one pool of threads stand for both."""
    affinity_group = AffinityGroup(launch.affinity, launch.n_workers)
    with ThreadPoolExecutor(launch.n_workers, "worker", affinity_group.bind_next) as pool:
        log.info("worker threads: %d", launch.n_workers)
        yield Pools(pool, pool, affinity_group.granted_cpu_sets())


@contextmanager
def _one_rank_pool(launch: Launch, setup: dict[str, Any]) -> Iterator[Pools]:
    """Let one pool of all the worker ranks stand for both."""
    from delta.processor.mpi import ranks

    with _executor_of_all_ranks(launch, setup) as pool:
        placements = ranks.receive_placements()
        hosts = {rank: placement.host for rank, placement in placements.items()}
        log.info("workers: %s", _describe_ranks(hosts))
        yield Pools(pool, pool, [placement.cpus for placement in placements.values()])


@contextmanager
def _separate_rank_pools(launch: Launch, setup: dict[str, Any]) -> Iterator[Pools]:
    """Give each pool worker ranks of its own. Any further ranks stay idle."""
    from delta.processor.mpi import ranks

    # The STFT pool reads the samples, so it gets the ranks nearest to rank 0.
    edges = 1, 1 + launch.sizes.stft, 1 + sum(launch.sizes), 1 + launch.n_worker_ranks
    groups = [range(first, stop) for first, stop in pairwise(edges) if stop > first]
    with ranks.start_executors(groups, **setup) as (stft, kernels, *_idle):
        placements = ranks.receive_placements()
        for name, pool, group in ("STFT", stft, groups[0]), ("kernel", kernels, groups[1]):
            description = _describe_ranks({rank: placements[rank].host for rank in group})
            log.info("the %s pool has %d to itself: %s", name, pool.num_workers, description)
        yield Pools(stft, kernels, [placement.cpus for placement in placements.values()])


@contextmanager
def _shared_rank_pools(launch: Launch, setup: dict[str, Any]) -> Iterator[Pools]:
    """Let every worker rank serve both pools, and limit how many each may use at once."""
    from delta.processor.mpi import ranks

    with _executor_of_all_ranks(launch, setup) as executor:
        placements = ranks.receive_placements()
        description = _describe_ranks(
            {rank: placement.host for rank, placement in placements.items()}
        )
        log.info(
            "the pools share %s; at once, the STFT pool may use %d and the kernel pool %d",
            *(description, *launch.sizes),
        )
        if launch.n_worker_ranks > 1 and min(launch.sizes) < launch.n_worker_ranks:
            log.info("to keep the pools apart, launch without -m mpi4py.futures")
        stft, kernels = (LimitedExecutor(executor, size) for size in launch.sizes)
        yield Pools(stft, kernels, [placement.cpus for placement in placements.values()])


@contextmanager
def _executor_of_all_ranks(launch: Launch, setup: dict[str, Any]) -> Iterator[Executor]:
    from mpi4py.futures import MPIPoolExecutor

    from delta.processor.mpi import ranks

    if is_under_mpi4py_futures():  # There, every executor uses all the ranks.
        with MPIPoolExecutor(main=False, **setup) as executor:
            yield executor.bootup()
    else:
        with ranks.start_executors([range(1, 1 + launch.n_worker_ranks)], **setup) as (executor,):
            yield executor


def _describe_ranks(hosts: dict[int, str]) -> str:
    """Return text such as "ranks 1-3 on a, 4-7 on b", given each rank's host."""
    by_host = groupby(sorted(hosts, key=hosts.__getitem__), hosts.__getitem__)
    places = sorted((list(ranks), host) for host, ranks in by_host)
    if len(places) > MAX_HOSTS_LISTED:
        places = [(list(hosts), f"{len(places)} hosts")]
    listed = ", ".join(f"{format_cpu_list(ranks)} on {host}" for ranks, host in places)
    return f"{'ranks' if len(hosts) > 1 else 'rank'} {listed}"
