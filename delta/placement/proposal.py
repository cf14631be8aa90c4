"""Proposes a role's `placement` for a machine's cores. This module does no input or output.

It follows Jamil et al., "Throughput optimization with a NUMA-aware runtime system for efficient
scientific data streaming".
"""

from dataclasses import dataclass

from delta.config.placement import AffinitySettings, RolePlacement, format_cpu_list
from delta.placement.topology import Core, by_domain, interleave_domains

# With fewer cores, reserving one for a single job costs more than sharing them all does.
MIN_CORES_TO_DIVIDE = 8
CORES_PER_STREAM = 2  # ADIOS2 moves the bytes on one thread and unpacks them on another.
# A link, and decompression, each get at most one core in this many.
LINK_DIVISOR = 4
DECOMPRESSION_DIVISOR = 8
MAX_DECOMPRESSION_CORES = 8


@dataclass(frozen=True)
class Needs:
    """What a role has to serve: its parallel streams, compression, and each worker's threads."""

    streams_in: int = 1
    streams_out: int = 1
    is_compressed: bool = False
    worker_threads: int = 1


def propose(role: str, cores: list[Core], nic_domain: int | None, needs: Needs) -> RolePlacement:
    """Return a placement for one role.

    Parameters
    ----------
    role : str
        "generator", "middleman" or "processor".
    cores : list of Core
        The cores that the role may use.
    nic_domain : int or None
        The NUMA domain of the NIC that receives, or None if it is not known.
    needs : Needs
        What the role has to serve.
    """
    free = list(cores)
    groups = {}
    is_divided = len(cores) >= MIN_CORES_TO_DIVIDE

    def reserve(chosen: list[Core]) -> None:
        free[:] = [core for core in free if not (is_divided and core in chosen)]

    def link_affinity(domain: list[Core], n_streams: int) -> AffinitySettings:
        max_cores = min(CORES_PER_STREAM * n_streams, len(cores) // LINK_DIVISOR)
        chosen = domain[:max_cores] if is_divided else domain
        reserve(chosen)
        return _affinity(chosen, min(n_streams, max(len(chosen) // CORES_PER_STREAM, 1)))

    if role != "generator":  # Received data are written to the memory of the NIC's domain.
        domains = by_domain(cores)
        nic_cores = domains.get(-1 if nic_domain is None else nic_domain, domains[cores[0].domain])
        groups["receive"] = link_affinity(nic_cores, needs.streams_in)
    if role != "processor":  # The domain matters little for sending, so the emptiest is taken.
        groups["send"] = link_affinity(max(by_domain(free).values(), key=len), needs.streams_out)
        return RolePlacement(**groups, compression=_affinity(free, len(free)))

    n_domains = len(by_domain(free))
    wanted = len(cores)
    if is_divided:
        wanted = min(wanted // DECOMPRESSION_DIVISOR, MAX_DECOMPRESSION_CORES)
    spread = interleave_domains(free)[: max(wanted // n_domains, 1) * n_domains]
    if needs.is_compressed and len(spread) < len(free):
        reserve(spread)
    return RolePlacement(
        **groups,
        compression=_affinity(spread, len(spread)),
        workers=_worker_affinity(free, needs.worker_threads),
    )


def _worker_affinity(cores: list[Core], threads: int) -> AffinitySettings:
    """Place the workers so that each one's threads lie in one domain, if any is large enough."""
    usable = []
    for domain in by_domain(cores).values():
        usable += domain[: len(domain) // threads * threads]
    usable = usable or cores
    return _affinity(usable, max(len(usable) // threads, 1))


def _affinity(cores: list[Core], count: int) -> AffinitySettings:
    return AffinitySettings(
        count=count, cores=format_cpu_list(cpu for core in cores for cpu in core.cpus)
    )
