"""Binds threads and helper processes to the CPUs that the config's `placement` gives them."""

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
    """The threads or processes that do one job in a role, and the CPUs that they may use.

    The CPUs are divided into `count` sets, one for each member. If there are more members, the sets
    are used again in turn. `default_count` applies if the settings give no count.
    """

    # Until some group has bound a thread, this process's affinities are left as they are.
    _has_bound = False

    def __init__(self, settings: AffinitySettings, default_count: int = 1) -> None:
        self.count = settings.count or default_count
        # A group never gets CPUs beyond those that the launcher or the cgroup allows.
        self._cpus = (
            parse_cpu_list(settings.cores) & allowed_cpus() if settings.cores else frozenset()
        )
        self._next_member = count()

    @classmethod
    def for_compression(cls, settings: AffinitySettings) -> "AffinityGroup":
        """Return a compression group: by default a thread for each CPU, up to 4 if unbound."""
        n_cpus = len(parse_cpu_list(settings.cores) if settings.cores else allowed_cpus())
        return cls(settings, n_cpus if settings.cores else min(n_cpus, MAX_DEFAULT_THREADS))

    def bind(self, member: int | None = None, pid: int = 0) -> None:
        """Bind a thread or a process to one member's CPU set, or with None to the whole group's.

        With `pid` 0, the calling thread is bound. Another process must not have started threads
        yet, because they would keep their CPUs.
        """
        # Without CPUs of its own, a thread must not keep those of the group that started it.
        cpus = self._cpus or allowed_cpus()
        if self._cpus and member is not None:
            cpus = _cpu_sets(self._cpus, self.count)[member % self.count]
        if hasattr(os, "sched_setaffinity") and (self._cpus or AffinityGroup._has_bound):
            AffinityGroup._has_bound = True
            with suppress(ProcessLookupError):  # Whoever waits for the process reports its end.
                os.sched_setaffinity(pid, cpus)

    def bind_next(self) -> None:
        """Bind the calling thread as the next member. This suits a thread pool's initializer."""
        self.bind(next(self._next_member))

    def granted_cpu_sets(self) -> list[str]:
        """Return the CPU list that the kernel grants to each member, by binding a test thread."""

        def bind_and_read(member: int) -> str:
            self.bind(member)
            return current_cpus()

        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(bind_and_read, range(self.count)))


def current_cpus() -> str:
    """Return the CPUs of the calling thread, as a list such as "0-3,8"."""
    return format_cpu_list(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ())


@cache
def _cpu_sets(cpus: frozenset[int], n_sets: int) -> list[frozenset[int]]:
    return divide_cores([core.cpus for core in read_cores(cpus)], n_sets)


def divide_cores(cores: list[tuple[int, ...]], n_sets: int) -> list[frozenset[int]]:
    """Divide cores, each given as its CPUs, into `n_sets` CPU sets.

    Neighbouring cores stay together. So do the hardware threads of a core, unless there are fewer
    cores than sets. With fewer CPUs than sets, the sets share CPUs.
    """
    units = cores if len(cores) >= n_sets else [(cpu,) for core in cores for cpu in core]
    edges = [number * len(units) // n_sets for number in range(n_sets + 1)]
    return [
        frozenset(cpu for unit in units[first : max(stop, first + 1)] for cpu in unit)
        for first, stop in pairwise(edges)
    ]


def report_placement(
    role: str, placement: RolePlacement, workers: list[str] | None = None
) -> CpuSets:
    """Log and return the CPU sets of each of a role's groups that the config gives cores.

    There is a warning if they differ from what was asked for. `workers` are the CPU lists that the
    workers have reported themselves, if they have.
    """
    cpu_sets = {}
    for name in AFFINITY_GROUPS[role]:
        settings: AffinitySettings = getattr(placement, name)
        if settings.cores is None:
            continue
        make_group = AffinityGroup.for_compression if name == "compression" else AffinityGroup
        group = make_group(settings)
        cpu_sets[name] = workers if name == "workers" and workers else group.granted_cpu_sets()
        granted = frozenset().union(*map(parse_cpu_list, filter(None, cpu_sets[name])))
        log.info("%s: %d on the CPUs %s", name, len(cpu_sets[name]), format_cpu_list(granted))
        asked = parse_cpu_list(settings.cores)
        # Workers may leave CPUs unused, because there may be fewer of them than the config expects.
        if not granted <= asked or (name != "workers" and granted != asked):
            log.warning(
                "placement.%s.%s.cores asks for %s, and %s are allowed here: run tune as this role "
                "is run, and keep the launcher from binding it (srun --cpu-bind=none)",
                role,
                name,
                settings.cores,
                format_cpu_list(allowed_cpus()),
            )
    return {role: cpu_sets} if cpu_sets else {}
