"""`tune`, and the affinities that the kernel reports for the real roles."""

import json
import os
import sys

import pytest
import yaml

import delta
from delta.config.loading import ConfigFile
from delta.config.placement import parse_cpu_list
from tests.support.parts import program, skip_or_fail
from tests.support.processes import hop
from tests.support.roles import ONE_CHUNK_ONLY, adios_helper, rank, run_under_way

pytestmark = pytest.mark.slow


@pytest.fixture
def cpus():
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        skip_or_fail("a second CPU")
    return allowed[:2]


def threads_cpus(process):
    return [os.sched_getaffinity(thread.id) for thread in process.threads()]


def test_the_roles_take_their_cores_and_record_them(launch, configure, tmp_path, cpus):
    a, b = ({"count": 1, "cores": cpu} for cpu in cpus)
    both = f"{cpus[0]},{cpus[1]}"
    placement = {
        "generator": {"send": a, "compression": b},
        "middleman": {"receive": b, "send": {"cores": f"{cpus[0]},60000"}},
        "processor": {"receive": b, "compression": a, "workers": {"count": 2, "cores": both}},
    }
    config = configure(transport=hop(compression="lz4"), relay=hop(), placement=placement)
    generator = launch.role("generator", config, *ONE_CHUNK_ONLY)
    middleman, processor = (
        launch.role("middleman", config),
        launch.role("processor", config, ranks=3),
    )
    run = run_under_way(tmp_path / "runs", n_stored=1)

    first, second = ({cpu} for cpu in cpus)
    assert all(allowed == first for allowed in threads_cpus(adios_helper(generator)))
    assert all(allowed == second for allowed in threads_cpus(adios_helper(processor)))
    assert os.sched_getaffinity(generator.process.pid) == first
    assert second in threads_cpus(generator.processes()[0])  # the one that compresses
    assert os.sched_getaffinity(middleman.process.pid) == second
    assert first in threads_cpus(middleman.processes()[0])
    assert [os.sched_getaffinity(rank(launch, n).pid) for n in range(3)] == [second, first, second]
    a, b = ([str(cpu)] for cpu in cpus)
    assert run.placement == {
        "generator": {"send": a, "compression": b},
        "middleman": {"receive": b, "send": a},
        "processor": {"receive": b, "compression": a, "workers": a + b},
    }
    assert "placement.middleman.send.cores asks for" in middleman.log


def test_tune_keeps_to_the_allowed_cpus_and_its_config_runs(launch, noise, tmp_path, cpus):
    text = yaml.safe_dump(json.loads(json.dumps({"source": noise[0]}, default=str)))
    kept = "placement:\n  middleman:\n\n    send: {count: 1}\n"
    (config := tmp_path / "shot.yaml").write_text(
        f"# Mine\n{kept}{text}stft: {{nfft: 64}}  # short\n"
    )
    config.chmod(0o600)
    words = [sys.executable, "-m", "delta", "tune", "--config", config, "--write", "--json"]
    tuned = launch.start(program("taskset"), "-c", cpus[1], *words).ends_with(0, "1 usable cores")
    section = json.loads(tuned.out)["placement"]
    assert {group["cores"] for role in section.values() for group in role.values()} == {
        str(cpus[1])
    }
    assert all(comment in config.read_text() for comment in ("# Mine", "# short"))
    assert (
        ConfigFile(config).load().placement.middleman.send.count,
        config.stat().st_mode & 0o777,
    ) == (1, 0o600)

    launch.delta("run", "--config", config, "--set", "transport.engine=HDF5").ends_with(0)
    (worker,) = delta.open_run(tmp_path / "runs").placement["processor"]["workers"]
    assert parse_cpu_list(worker) == {cpus[1]}
