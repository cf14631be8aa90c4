"""Made-up machines, as the kernel would describe them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.config.placement import AFFINITY_GROUPS, format_cpu_list, parse_cpu_list
from delta.errors import InputError
from delta.placement import topology
from delta.placement.affinity import divide_cores
from delta.placement.proposal import Needs, propose
from delta.placement.topology import Core

ROUTES = """Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0
bond0.7 000200C0 00000000 0001 0 0 0 00FFFFFF 0 0 0
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def machine(root, n_sockets, per_socket, *, interleaved=False):
    """Two hardware threads a core. Returns each socket's CPUs."""
    n_cores = n_sockets * per_socket
    socket_of = (lambda core: core % n_sockets) if interleaved else (lambda c: c // per_socket)
    sockets = [
        {cpu for cpu in range(2 * n_cores) if socket_of(cpu % n_cores) == number}
        for number in range(n_sockets)
    ]
    system = root / "sys/devices/system"
    write(
        system,
        {f"node/node{i}/cpulist": format_cpu_list(cpus) for i, cpus in enumerate([*sockets, ()])},
    )
    for cpu in range(2 * n_cores):
        siblings = f"{cpu % n_cores},{cpu % n_cores + n_cores}"
        write(system, {f"cpu/cpu{cpu}/topology/thread_siblings_list": siblings})
    return sockets


@pytest.mark.parametrize(
    ("n_sockets", "nic", "interleaved"), [(2, 0, False), (2, 1, True), (4, 2, False), (4, 3, True)]
)
def test_the_papers_findings_on_two_and_four_sockets(tmp_path, n_sockets, nic, interleaved):
    sockets = machine(tmp_path, n_sockets, 16, interleaved=interleaved)
    everything, needs = set().union(*sockets), Needs(2, 2, is_compressed=True, worker_threads=4)
    cores = topology.read_cores(everything, tmp_path)
    assert len(cores) == 16 * n_sockets

    processor = propose("processor", cores, nic, needs)
    receive, decompress, work = (
        parse_cpu_list(getattr(processor, c).cores) for c in AFFINITY_GROUPS["processor"]
    )
    assert (receive <= sockets[nic], len(receive), processor.receive.count) == (True, 8, 2)
    assert [len(decompress & cpus) for cpus in sockets] == [4] * n_sockets
    assert len(receive | decompress | work) == len(receive) + len(decompress) + len(work)
    cpu_sets = divide_cores(
        [c.cpus for c in topology.read_cores(work, tmp_path)], processor.workers.count
    )
    assert len(cpu_sets) == 3 * n_sockets - 1
    assert all(
        len(cpu_set) == 8 and any(cpu_set <= cpus for cpus in sockets) for cpu_set in cpu_sets
    )

    generator = propose("generator", cores, None, needs)
    send, compress = (
        parse_cpu_list(generator.send.cores),
        parse_cpu_list(generator.compression.cores),
    )
    assert (compress, generator.compression.count) == (everything - send, len(cores) - 4)
    assert parse_cpu_list(propose("middleman", cores, nic, needs).receive.cores) <= sockets[nic]


def test_only_allowed_cpus_are_used_even_if_the_nic_is_elsewhere(tmp_path):
    sockets = machine(tmp_path, 4, 8)
    allowed = {cpu for cpu in sockets[1] | sockets[2] if cpu < 32}  # no second threads
    placement = propose("processor", topology.read_cores(allowed, tmp_path), 3, Needs())
    assert (
        parse_cpu_list(placement.receive.cores) | parse_cpu_list(placement.workers.cores) == allowed
    )
    assert placement.workers.count == 14  # nothing is compressed, so no core is kept for that


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=40),
    st.sampled_from(list(AFFINITY_GROUPS)),
    st.none() | st.integers(0, 4),
    st.builds(Needs, st.integers(1, 48), st.integers(1, 48), st.booleans(), st.integers(1, 64)),
)
def test_any_machine_gets_a_cpu_for_every_member(domains, role, nic, needs):
    cores = sorted(Core(domain, (cpu,)) for cpu, domain in enumerate(domains))
    placement = propose(role, cores, nic, needs)
    for group in (getattr(placement, name) for name in AFFINITY_GROUPS[role]):
        assert 1 <= group.count <= len(parse_cpu_list(group.cores))
        assert max(parse_cpu_list(group.cores)) < len(domains)
    if role != "generator" and nic in domains:
        assert {domains[cpu] for cpu in parse_cpu_list(placement.receive.cores)} == {nic}


def test_more_members_than_cores_split_them_and_then_share_them():
    assert divide_cores([(0, 2), (1, 3)], 4) == [{0}, {2}, {1}, {3}]
    assert divide_cores([(0,), (1,)], 4) == [{0}, {0}, {1}, {1}]


def test_the_nic_is_found_by_its_route_and_beneath_a_bond(tmp_path):
    write(tmp_path, {"proc/net/route": ROUTES.strip()})
    write(
        tmp_path / "sys/class/net",
        {
            "eth0/device/numa_node": -1,
            "hsn0/device/numa_node": 2,
            "bond0/lower_hsn0": "",
            "bond0.7/lower_bond0": "",
        },
    )
    nics = [
        topology.interface_towards(a, tmp_path)
        for a in ("192.0.2.7", "10.1.1.1", None, "127.0.0.1")
    ]
    assert nics == ["bond0.7", "eth0", "eth0", None]
    assert [topology.domain_of_interface(nic, tmp_path) for nic in nics[:2]] == [2, None]
    with pytest.raises(InputError, match="did you mean 'hsn0'"):
        topology.domain_of_interface("hsn1", tmp_path)


def test_the_tightest_quota_counts(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert topology.cpu_quota(tmp_path) is None
    write(tmp_path, {"proc/self/cgroup": "0::/job/step\n3:cpu,cpuacct:/old"})
    groups = tmp_path / "sys/fs/cgroup"
    write(groups, {"job/step/cpu.max": "max 100000", "job/cpu.max": "650000 100000"})
    assert topology.cpu_quota(tmp_path) == 7
    write(groups / "cpu,cpuacct/old", {"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 10_000})
    assert topology.cpu_quota(tmp_path) == 5
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert topology.cpu_quota(tmp_path) == 3
