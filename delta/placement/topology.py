"""Reads the machine's cores, NUMA domains, CPU quota and NICs from /sys and /proc.

Each function takes the `root` of the file system, so that tests can describe other machines.
"""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from itertools import chain, zip_longest
from math import ceil
from pathlib import Path

from delta.config.placement import parse_cpu_list
from delta.errors import InputError, suggest
from delta.runtime.machine import launcher_number

ROOT = Path("/")


@dataclass(frozen=True, order=True)
class Core:
    """A physical core: its NUMA domain, and the CPU numbers of its hardware threads."""

    domain: int
    cpus: tuple[int, ...]


def read_cores(allowed: Collection[int], root: Path = ROOT) -> list[Core]:
    """Return the cores of the `allowed` CPUs, sorted by domain. An unknown domain is 0."""
    system = root / "sys/devices/system"
    domain_of = {
        cpu: int(node.name.removeprefix("node"))
        for node in system.glob("node/node[0-9]*")
        for cpu in _read_cpu_list(node / "cpulist")
    }
    cores = set()
    for cpu in allowed:
        siblings = _read_cpu_list(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") | {cpu}
        cores.add(Core(domain_of.get(cpu, 0), tuple(sorted(siblings.intersection(allowed)))))
    return sorted(cores)


def by_domain(cores: list[Core]) -> dict[int, list[Core]]:
    """Group cores by their NUMA domain."""
    domains = dict.fromkeys(core.domain for core in cores)
    return {domain: [core for core in cores if core.domain == domain] for domain in domains}


def interleave_domains(cores: list[Core]) -> list[Core]:
    """Reorder cores so that one from each domain comes first, then a second, and so on."""
    return list(filter(None, chain.from_iterable(zip_longest(*by_domain(cores).values()))))


def cpu_quota(root: Path = ROOT) -> int | None:
    """Return how many CPUs' worth of time a cgroup or Slurm grants, or None without a limit.

    Such a quota does not say which CPUs to use.
    """
    quotas = [launcher_number(["SLURM_CPUS_ON_NODE"], default=0)]
    for folder in _cgroups(root):
        # The first file is that of cgroup version 2, and the others are those of version 1.
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        fields = " ".join(_read_text(folder / name) for name in files).split()
        if len(fields) == 2 and all(map(str.isdecimal, fields)):
            quotas.append(ceil(int(fields[0]) / max(int(fields[1]), 1)))
    return min(filter(None, quotas), default=None)


def interface_towards(address: str | None, root: Path = ROOT) -> str | None:
    """Return the interface that routes to an IPv4 address, or with None the default one.

    The result is None for a loopback address, and if there is no route.
    """
    target = IPv4Address(address or 0)
    if target.is_loopback:
        return None
    routes = []
    number = int.from_bytes(target.packed, sys.byteorder)
    for line in _read_text(root / "proc/net/route").splitlines()[1:]:
        name, network, *_, metric, mask = line.split()[:8]
        if number & int(mask, 16) == int(network, 16):
            routes.append((-int(mask, 16).bit_count(), int(metric), name))
    return min(routes)[2] if routes else None


def domain_of_interface(name: str, root: Path = ROOT) -> int | None:
    """Return an interface's NUMA domain, or None if it has none, as in most virtual machines."""
    interfaces = root / "sys/class/net"
    known = sorted(path.name for path in interfaces.glob("*"))
    if name not in known:
        raise InputError(f"this machine has no interface {name!r}: {suggest(name, known)}")
    device = Path(os.path.realpath(interfaces / name / "device"))
    for folder in (device, device.parent):  # A virtio NIC lies beneath its PCI device.
        text = _read_text(folder / "numa_node")
        if text.isdecimal():
            return int(text)
    # A bond or a VLAN has the domain of an interface beneath it.
    for lower in sorted((interfaces / name).glob("lower_*")):
        domain = domain_of_interface(lower.name.removeprefix("lower_"), root)
        if domain is not None:
            return domain
    return None


def _cgroups(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's CPU cgroups, and of all their parents."""
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, cgroup = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            path = Path(cgroup.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / p for p in (path, *path.parents))


def _read_cpu_list(path: Path) -> frozenset[int]:
    with suppress(ValueError):  # A domain that has only memory lists no CPUs.
        return parse_cpu_list(_read_text(path))
    return frozenset()


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # Not every kernel or container has the file.
        return ""
