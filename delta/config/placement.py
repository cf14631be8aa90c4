"""The config's `placement`: for each role, how many do each job, and on which cores."""

import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from delta.config.section import Section, given_keys
from delta.model.chunkset import ChunkSet

MAX_CPU = 2**16
CPU_RUN = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")
AFFINITY_GROUPS = {
    "generator": ("send", "compression"),
    "middleman": ("receive", "send", "compression"),
    "processor": ("receive", "compression", "workers"),
}


def parse_cpu_list(text: str) -> frozenset[int]:
    """A list as Linux writes it, such as "0-3,8"."""
    cpus: set[int] = set()
    for part in text.split(","):
        match = CPU_RUN.fullmatch(part)
        if not (match and int(match[1]) <= int(match[2] or match[1]) < MAX_CPU):
            raise ValueError(f'cores {text!r:.40} is not a list of CPUs: write, say, "0-3,8"')
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    return ",".join(f"{a}-{b}" if b > a else f"{a}" for a, b in ChunkSet.of(*cpus).ranges())


class AffinitySettings(Section, frozen=True, kw_only=True, omit_defaults=True):
    count: Annotated[int, Meta(ge=1, le=4096)] | None = None
    cores: Annotated[str, Meta(max_length=4096)] | None = None

    def __post_init__(self) -> None:
        if self.cores is not None:
            parse_cpu_list(self.cores)


class RolePlacement(Section, frozen=True, kw_only=True, omit_defaults=True):
    receive: AffinitySettings = AffinitySettings()
    send: AffinitySettings = AffinitySettings()
    compression: AffinitySettings = AffinitySettings()  # at the processor, it decompresses
    workers: AffinitySettings = AffinitySettings()


class PlacementSettings(Section, frozen=True, kw_only=True, omit_defaults=True):
    """Each role has its own, since they run on different machines."""

    generator: RolePlacement = RolePlacement()  # or a live producer's sending process
    middleman: RolePlacement = RolePlacement()
    processor: RolePlacement = RolePlacement()

    def __post_init__(self) -> None:
        for role, crews in AFFINITY_GROUPS.items():
            for crew in sorted(given_keys(getattr(self, role)) - set(crews)):
                raise ValueError(f"{role}.{crew} does not apply to the {role}: remove it")
