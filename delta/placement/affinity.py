"""Binds threads and helper processes to the cores that the config gives their crew."""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import count, pairwise

from delta.config.placement import (
    AFFINITY_GROUPS,
    AffinitySettings,
    RolePlacement,
    format_cpu_list,
    parse_cpu_list,
)
from delta.model.messages import CpuSets
from delta.placement.topology import read_cores
from delta.runtime.machine import allowed_cpus

log = logging.getLogger(__name__)

MAX_DEFAULT_THREADS = 4


class AffinityGroup:
    """Its cores are dealt out to `count` seats. Members beyond those take the seats again."""

    _has_bound = False  # until then, this process's affinities are left alone

    def __init__(self, settings: AffinitySettings, default_count: int = 1) -> None:
        self.count = settings.count or default_count
        # Never beyond what a launcher or a cgroup has allowed.
        self._cpus = (
            parse_cpu_list(settings.cores) & allowed_cpus() if settings.cores else frozenset()
        )
        self._arrivals = count()

    @classmethod
    def for_compression(cls, settings: AffinitySettings) -> "AffinityGroup":
        n_cpus = len(parse_cpu_list(settings.cores) if settings.cores else allowed_cpus())
        return cls(settings, n_cpus if settings.cores else min(n_cpus, MAX_DEFAULT_THREADS))

    def bind(self, member: int | None = None, pid: int = 0) -> None:
        """The calling thread, or a process that has not yet started any, to a seat or to all."""
        cpus = self._cpus or allowed_cpus()  # or it would keep the cores of the crew that began it
        if self._cpus and member is not None:
            cpus = deal(self._cpus, self.count)[member % self.count]
        if hasattr(os, "sched_setaffinity") and (self._cpus or AffinityGroup._has_bound):
            AffinityGroup._has_bound = True
            with suppress(ProcessLookupError):  # whoever waits for it reports its end
                os.sched_setaffinity(pid, cpus)

    def bind_next(self) -> None:
        """As a thread pool's initializer."""
        self.bind(next(self._arrivals))

    def survey(self) -> list[str]:
        """What the kernel grants to each seat."""

        def granted(member: int) -> str:
            self.bind(member)
            return current_cpus()

        with ThreadPoolExecutor(1) as trial:
            return list(trial.map(granted, range(self.count)))


def current_cpus() -> str:
    """The calling thread's."""
    return format_cpu_list(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())


@cache
def deal(cpus: frozenset[int], n_seats: int) -> list[frozenset[int]]:
    return shares([core.cpus for core in read_cores(cpus)], n_seats)


def shares(cores: list[tuple[int, ...]], n_seats: int) -> list[frozenset[int]]:
    """Neighbouring cores stay together, as do a core's hardware threads while cores suffice."""
    units = cores if len(cores) >= n_seats else [(cpu,) for core in cores for cpu in core]
    edges = [seat * len(units) // n_seats for seat in range(n_seats + 1)]
    return [
        frozenset(cpu for unit in units[first : max(stop, first + 1)] for cpu in unit)
        for first, stop in pairwise(edges)
    ]


def report_placement(
    role: str, placement: RolePlacement, workers: list[str] | None = None
) -> CpuSets:
    """What the role's placed crews get, which is also logged. `workers` have said so themselves."""
    cpu_sets = {}
    for name in AFFINITY_GROUPS[role]:
        settings: AffinitySettings = getattr(placement, name)
        if settings.cores is None:
            continue
        crew = (
            AffinityGroup.for_compression(settings)
            if name == "compression"
            else AffinityGroup(settings)
        )
        cpu_sets[name] = workers if name == "workers" and workers else crew.survey()
        got = frozenset().union(*map(parse_cpu_list, filter(None, cpu_sets[name])))
        log.info("%s: %d on the CPUs %s", name, len(cpu_sets[name]), format_cpu_list(got))
        asked = parse_cpu_list(settings.cores)
        if not got <= asked or (name != "workers" and got != asked):  # there may be fewer workers
            log.warning(
                "placement.%s.%s.cores asks for %s, and %s are allowed here: run tune as this role "
                "is run, and keep the launcher from binding it (srun --cpu-bind=none)",
                *(role, name, settings.cores, format_cpu_list(allowed_cpus())),
            )
    return {role: cpu_sets} if cpu_sets else {}
