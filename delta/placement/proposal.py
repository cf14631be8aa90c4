"""A placement for a topology, after Jamil et al., "Throughput optimization with a NUMA-aware
runtime system for efficient scientific data streaming". There is no input or output here.
"""

from dataclasses import dataclass

from delta.config.placement import AffinitySettings, RolePlacement, format_cpu_list
from delta.placement.topology import Core, by_domain, interleave_domains

# With fewer, a core kept for one crew would be missed more than sharing costs.
FEWEST_TO_DIVIDE = 8
CORES_PER_STREAM = 2  # ADIOS2 moves the bytes on one thread and unpacks them on another
LINK_SHARE, DECOMPRESSION_SHARE = 4, 8  # each gets one core in so many at most
MAX_DECOMPRESSING = 8


@dataclass(frozen=True)
class Needs:
    streams_in: int = 1
    streams_out: int = 1
    is_compressed: bool = False
    worker_threads: int = 1


def propose(role: str, cores: list[Core], nic_domain: int | None, needs: Needs) -> RolePlacement:
    """`cores` are those that the role may use."""
    free, crews = list(cores), {}
    divides = len(cores) >= FEWEST_TO_DIVIDE

    def take(chosen: list[Core]) -> None:
        free[:] = [core for core in free if not (divides and core in chosen)]

    def for_link(domain: list[Core], n_streams: int) -> AffinitySettings:
        most = min(CORES_PER_STREAM * n_streams, len(cores) // LINK_SHARE)
        take(chosen := domain[:most] if divides else domain)
        return _affinity(chosen, min(n_streams, max(len(chosen) // CORES_PER_STREAM, 1)))

    if role != "generator":  # what is received is written to the memory of the card's domain
        domains = by_domain(cores)
        near = domains.get(-1 if nic_domain is None else nic_domain, domains[cores[0].domain])
        crews["receive"] = for_link(near, needs.streams_in)
    if role != "processor":  # the sender's domain matters little, so it takes the emptiest
        crews["send"] = for_link(max(by_domain(free).values(), key=len), needs.streams_out)
        return RolePlacement(**crews, compression=_affinity(free, len(free)))

    n_domains = len(by_domain(free))
    wanted = min(len(cores) // DECOMPRESSION_SHARE, MAX_DECOMPRESSING) if divides else len(cores)
    spread = interleave_domains(free)[: max(wanted // n_domains, 1) * n_domains]
    if needs.is_compressed and len(spread) < len(free):
        take(spread)
    return RolePlacement(
        **crews,
        compression=_affinity(spread, len(spread)),
        workers=_workers(free, needs.worker_threads),
    )


def _workers(cores: list[Core], threads: int) -> AffinitySettings:
    """No worker's threads straddle two domains, unless none can hold them."""
    whole = [c for own in by_domain(cores).values() for c in own[: len(own) // threads * threads]]
    return _affinity(whole or cores, max(len(whole or cores) // threads, 1))


def _affinity(cores: list[Core], count: int) -> AffinitySettings:
    return AffinitySettings(
        count=count, cores=format_cpu_list(cpu for core in cores for cpu in core.cpus)
    )
