"""The cores that this process may use, by NUMA domain, and the domain of a network card."""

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
    domain: int
    cpus: tuple[int, ...]  # its hardware threads


def read_cores(allowed: Collection[int], root: Path = ROOT) -> list[Core]:
    """In the order of their domains. Where the kernel says nothing, there is one domain."""
    system = root / "sys/devices/system"
    domain_of = {
        cpu: int(node.name.removeprefix("node"))
        for node in system.glob("node/node[0-9]*")
        for cpu in _cpus_in(node / "cpulist")
    }
    cores = set()
    for cpu in allowed:
        siblings = _cpus_in(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") | {cpu}
        cores.add(Core(domain_of.get(cpu, 0), tuple(sorted(siblings.intersection(allowed)))))
    return sorted(cores)


def by_domain(cores: list[Core]) -> dict[int, list[Core]]:
    domains = dict.fromkeys(core.domain for core in cores)
    return {domain: [core for core in cores if core.domain == domain] for domain in domains}


def interleave_domains(cores: list[Core]) -> list[Core]:
    """One from each domain, then a second from each, and so on."""
    return list(filter(None, chain.from_iterable(zip_longest(*by_domain(cores).values()))))


def cpu_quota(root: Path = ROOT) -> int | None:
    """How many CPUs' time a cgroup or Slurm grants, where it does not say which."""
    quotas = [launcher_number(["SLURM_CPUS_ON_NODE"], default=0)]
    for folder in _cgroups(root):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # version 2, and version 1
        words = " ".join(_text(folder / name) for name in files).split()
        if len(words) == 2 and all(map(str.isdecimal, words)):
            quotas.append(ceil(int(words[0]) / max(int(words[1]), 1)))
    return min(filter(None, quotas), default=None)


def interface_towards(address: str | None, root: Path = ROOT) -> str | None:
    """The interface by which this machine reaches an IPv4 address, or else the outside."""
    target = IPv4Address(address or 0)
    if target.is_loopback:
        return None
    routes, number = [], int.from_bytes(target.packed, sys.byteorder)
    for line in _text(root / "proc/net/route").splitlines()[1:]:
        name, network, *_, metric, mask = line.split()[:8]
        if number & int(mask, 16) == int(network, 16):
            routes.append((-int(mask, 16).bit_count(), int(metric), name))
    return min(routes)[2] if routes else None


def domain_of_interface(name: str, root: Path = ROOT) -> int | None:
    """None if it has none, as in most virtual machines."""
    cards = root / "sys/class/net"
    known = sorted(path.name for path in cards.glob("*"))
    if name not in known:
        raise InputError(f"this machine has no interface {name!r}: {suggest(name, known)}")
    device = Path(os.path.realpath(cards / name / "device"))
    for folder in (device, device.parent):  # a virtio card lies beneath its PCI device
        if (text := _text(folder / "numa_node")).isdecimal():
            return int(text)
    beneath = (path.name.removeprefix("lower_") for path in sorted((cards / name).glob("lower_*")))
    found = (domain_of_interface(each, root) for each in beneath)  # of a bond or a VLAN
    return next((domain for domain in found if domain is not None), None)


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's, and all that they lie in."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, own = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            path = Path(own.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / p for p in (path, *path.parents))


def _cpus_in(path: Path) -> frozenset[int]:
    with suppress(ValueError):  # a domain of memory alone
        return parse_cpu_list(_text(path))
    return frozenset()


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # not every kernel or container has it
        return ""
