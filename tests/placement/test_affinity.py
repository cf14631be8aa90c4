"""Binding, on this machine's own CPUs."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from delta.config.placement import AffinitySettings, RolePlacement, format_cpu_list
from delta.placement.affinity import AffinityGroup, current_cpus, report_placement
from delta.runtime.machine import allowed_cpus

CPUS = sorted(allowed_cpus())[:2]

pytestmark = pytest.mark.skipif(
    len(CPUS) < 2 or not hasattr(os, "sched_setaffinity"), reason="binding needs Linux and two CPUs"
)


@pytest.fixture(autouse=True)
def _nothing_bound_yet(monkeypatch):
    monkeypatch.setattr(AffinityGroup, "_has_bound", False)


def test_each_member_gets_its_own_cpu_and_the_caller_keeps_all():
    before = current_cpus()
    group = AffinityGroup(AffinitySettings(count=2, cores=format_cpu_list(CPUS)))
    assert sorted(map(int, group.granted_cpu_sets())) == CPUS
    assert current_cpus() == before


def test_a_group_without_cores_does_not_inherit_those_of_another():
    def bind_twice():
        AffinityGroup(AffinitySettings(cores=str(CPUS[0]))).bind()
        bound = current_cpus()
        AffinityGroup(AffinitySettings()).bind()
        return bound, current_cpus()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(bind_twice).result() == (str(CPUS[0]), format_cpu_list(allowed_cpus()))


def test_cpus_that_are_not_allowed_are_left_out_with_a_warning(caplog):
    placement = RolePlacement(send=AffinitySettings(cores=f"{CPUS[1]},65000"))
    assert report_placement("generator", placement) == {"generator": {"send": [str(CPUS[1])]}}
    assert "placement.generator.send.cores asks for" in caplog.text
    assert report_placement("generator", RolePlacement()) == {}
