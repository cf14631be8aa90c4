"""The config's `placement`: how many threads or processes do each job, and on which CPUs."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from delta.config.section import Section, given_keys
from delta.model.chunkset import ChunkSet

MAX_CPU = 2**16
CPU_RANGE = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")
# An affinity group is the threads or processes that do one job in a role.
AFFINITY_GROUPS = {
    "generator": ("send", "compression"),
    "middleman": ("receive", "send", "compression"),
    "processor": ("receive", "compression", "workers"),
}


def parse_cpu_list(text: str) -> frozenset[int]:
    """Return the CPUs in a list as Linux writes it, such as "0-3,8", or raise ValueError."""
    cpus: set[int] = set()
    for part in text.split(","):
        match = CPU_RANGE.fullmatch(part)
        if not (match and int(match[1]) <= int(match[2] or match[1]) < MAX_CPU):
            raise ValueError(f'cores {text!r:.40} is not a list of CPUs: write, say, "0-3,8"')
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    """Return CPU numbers as Linux writes them, such as "0-3,8"."""
    return ",".join(f"{a}-{b}" if b > a else f"{a}" for a, b in ChunkSet.of(*cpus).ranges())


class AffinitySettings(Section, frozen=True, kw_only=True, omit_defaults=True):
    """The number of threads or processes that do one job, and their CPUs, such as "0-3,8"."""

    count: Annotated[int, Meta(ge=1, le=4096)] | None = None
    cores: Annotated[str, Meta(max_length=4096)] | None = None

    def __post_init__(self) -> None:
        if self.cores is not None:
            parse_cpu_list(self.cores)


class RolePlacement(Section, frozen=True, kw_only=True, omit_defaults=True):
    """The CPUs for each job of one role."""

    receive: AffinitySettings = AffinitySettings()
    send: AffinitySettings = AffinitySettings()
    compression: AffinitySettings = AffinitySettings()  # In the processor, this decompresses.
    workers: AffinitySettings = AffinitySettings()


class PlacementSettings(Section, frozen=True, kw_only=True, omit_defaults=True):
    """The CPUs for each role. Each has its own section, as they run on different machines."""

    generator: RolePlacement = RolePlacement()  # A live producer's sender uses this too.
    middleman: RolePlacement = RolePlacement()
    processor: RolePlacement = RolePlacement()

    def __post_init__(self) -> None:
        for role, groups in AFFINITY_GROUPS.items():
            if extra := given_keys(getattr(self, role)) - set(groups):
                raise ValueError(f"{role}.{min(extra)} does not apply to the {role}: remove it")
