"""The STFT pool and the kernel pool, as the launch allows them."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby, pairwise
from typing import Any, NamedTuple, TypeVar

from delta.config.placement import format_cpu_list
from delta.placement.affinity import AffinityGroup
from delta.processor.mpi.launch import Launch, under_futures

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_HOSTS_LISTED = 4


class Pools(NamedTuple):
    stft: Executor
    kernels: Executor
    workers_cpus: list[str]


class Capped(Executor):
    """Lets only so many tasks into an executor at once. `submit` waits for its turn."""

    def __init__(self, executor: Executor, size: int) -> None:
        self._executor, self._turns = executor, threading.Semaphore(size)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        self._turns.acquire()
        try:
            future = self._executor.submit(fn, *args, **kwargs)
        except BaseException:
            self._turns.release()
            raise
        future.add_done_callback(lambda _: self._turns.release())
        return future


def open_pools(
    launch: Launch, initializer: Callable[..., None], *arguments: Any
) -> AbstractContextManager[Pools]:
    """When it is entered, `initializer` has run once on every worker rank."""
    if not launch.n_worker_ranks:
        return _threads(launch)
    setup = {"initializer": initializer, "initargs": (launch.affinity, *arguments)}
    return (_ranks_apart if launch.is_apart else _ranks_shared)(launch, setup)


@contextmanager
def _threads(launch: Launch) -> Iterator[Pools]:
    def crew() -> AffinityGroup:
        return AffinityGroup(launch.affinity, launch.n_workers)

    with (
        ThreadPoolExecutor(launch.sizes.stft, "stft", crew().bind_next) as stft,
        ThreadPoolExecutor(launch.sizes.kernels, "kernels", crew().bind_next) as kernels,
    ):
        log.info("worker threads: %d in the STFT pool, %d in the kernel pool", *launch.sizes)
        yield Pools(stft, kernels, crew().granted_cpu_sets())


@contextmanager
def _ranks_apart(launch: Launch, setup: dict[str, Any]) -> Iterator[Pools]:
    from delta.processor.mpi import ranks

    # The STFT pool reads the samples, so it gets the ranks nearest to rank 0.
    edges = 1, 1 + launch.sizes.stft, 1 + sum(launch.sizes), 1 + launch.n_worker_ranks
    groups = [range(first, stop) for first, stop in pairwise(edges) if stop > first]
    with ranks.executors_of(groups, **setup) as (stft, kernels, *_idle):
        cpu_sets = ranks.cpu_sets()
        for name, pool, group in ("STFT", stft, groups[0]), ("kernel", kernels, groups[1]):
            where = _where({rank: cpu_sets[rank].host for rank in group})
            log.info("the %s pool has %d to itself: %s", name, pool.num_workers, where)
        yield Pools(stft, kernels, [seat.cpus for seat in cpu_sets.values()])


@contextmanager
def _ranks_shared(launch: Launch, setup: dict[str, Any]) -> Iterator[Pools]:
    from delta.processor.mpi import ranks

    with _executor_of_all(launch, setup) as everyone:
        cpu_sets = ranks.cpu_sets()
        where = _where({rank: seat.host for rank, seat in cpu_sets.items()})
        log.info(
            "the pools share %s; at once, the STFT pool may use %d and the kernel pool %d",
            *(where, *launch.sizes),
        )
        if launch.n_worker_ranks > 1 and min(launch.sizes) < launch.n_worker_ranks:
            log.info("to keep the pools apart, launch without -m mpi4py.futures")
        stft, kernels = (Capped(everyone, size) for size in launch.sizes)
        yield Pools(stft, kernels, [seat.cpus for seat in cpu_sets.values()])


@contextmanager
def _executor_of_all(launch: Launch, setup: dict[str, Any]) -> Iterator[Executor]:
    from mpi4py.futures import MPIPoolExecutor

    from delta.processor.mpi import ranks

    if under_futures():  # there, every executor draws on all the ranks
        with MPIPoolExecutor(main=False, **setup) as executor:
            yield executor.bootup()
    else:
        with ranks.executors_of([range(1, 1 + launch.n_worker_ranks)], **setup) as (executor,):
            yield executor


def _where(hosts: dict[int, str]) -> str:
    """Such as "ranks 1-3 on a, 4-7 on b"."""
    by_host = groupby(sorted(hosts, key=hosts.__getitem__), hosts.__getitem__)
    places = sorted((list(ranks), host) for host, ranks in by_host)
    if len(places) > MAX_HOSTS_LISTED:
        places = [(list(hosts), f"{len(places)} hosts")]
    listed = ", ".join(f"{format_cpu_list(ranks)} on {host}" for ranks, host in places)
    return f"{'ranks' if len(hosts) > 1 else 'rank'} {listed}"
