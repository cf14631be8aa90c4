"""The job scripts as shipped, under a real Slurm on two hosts."""

import os
import secrets
import signal
import sys
from pathlib import Path

import pytest

import delta
from tests.support.gate import GATED_ANALYSES
from tests.support.processes import TIMEOUT_S, hop
from tests.support.records import check_chunk, check_noise_run, relative_fluctuation, stored_run
from tests.support.roles import rank, ranks_in
from tests.support.slurm import Job, slurm_cluster

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="module")
def cluster(request):
    """One cluster serves all the tests that ask for the same `kill_wait_s`."""
    with slurm_cluster(kill_wait_s=getattr(request, "param", TIMEOUT_S)) as started:
        yield started


@pytest.fixture
def submit(cluster, launch):
    def submit(script, options, config):
        words = [*options.split(), SCRIPTS / f"{script}.sbatch", "--config", config]
        return Job(cluster, launch, *words, "--run-id", "shot")

    return submit


@pytest.fixture
def send(cluster, launch, tmp_path):
    """Starts a sender on the second host, where importing mpi4py fails."""
    (folder := tmp_path / "without_mpi").mkdir()
    (folder / "mpi4py.py").write_text("raise SystemExit('there is no MPI here')")

    def send(role, config, *words):
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        python = [f"PYTHONPATH={path}", sys.executable, "-m", f"delta.{role}"]
        return launch.start(*cluster.on(cluster.hosts[1], *python, "--config", config, *words))

    return send


@pytest.fixture
def far_hop(cluster, launch):
    launch.environment["DELTA_SECRET"] = secrets.token_hex(16)
    settings = hop()
    settings["params"]["IPAddress"] = cluster.hosts[1].name
    return settings


def test_workers_on_two_hosts_analyse_a_stored_run(cluster, launch, noise, tmp_path):
    source, samples = noise
    stored_run(tmp_path, source, stft={"nfft": 128}, analysis=["auto_power"])
    config = launch.config(stft={"nfft": 64})
    srun = "srun --mpi=pmi2 --kill-on-bad-exit=1 python -m delta"
    command = f"--wrap={srun} reanalyze runs run --config {config} --run-id new"
    job = Job(cluster, launch, "--nodes=2", "--ntasks=3", "--output=delta-%j.log", command)
    job.ends_as("COMPLETED", "on node2")
    run = delta.open_run(tmp_path / "runs", "new")
    check_noise_run(run, samples)
    assert ranks_in(run, "stft") == {1, 2}


def test_a_whole_shot_on_two_hosts(launch, submit, send, far_hop, shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "1201-1208"}
    config = launch.config(source=source, transport=hop(), relay=far_hop)
    job = submit("processor", "--nodes=2 --ntasks=4 --ntasks-per-node=2", config)
    senders = send("middleman", config), send("generator", config)
    job.ends_as("COMPLETED", "ranks 1 on node1, 2-3 on node2", "1 by shared memory, 2 by MPI")
    for sender in senders:
        sender.ends_with(0)
    launch.leaves_nothing()

    run, names = delta.open_run(tmp_path / "runs", "shot"), [f"120{n}" for n in range(1, 9)]
    assert (run.status, run.counts["stored"]) == ("complete", 6)
    assert ranks_in(run, "stft") | ranks_in(run, "kernels") == {1, 2, 3}
    for chunk in range(1, 6):
        check_chunk(run, chunk, relative_fluctuation(shot_file, names, chunk), names, 5e5, 512)


def test_a_receiver_on_each_host(launch, submit, send, far_hop, configure, noise, tmp_path):
    config = configure(transport=far_hop | {"engine": "TCP"})
    job = submit("receivers", "--ntasks-per-node=2", config)
    generator = send("generator", config)
    job.ends_as(
        "COMPLETED",
        "processor 0: the pools share rank 1 on node1",
        "processor 1: the pools share rank 1 on node2",
        "processor 1: worker ranks: 1 by shared memory, 0 by MPI",
        "receiver 1 has finished its share",
    )
    generator.ends_with(0, "sent 8 chunks")
    check_noise_run(delta.open_run(tmp_path / "runs", "shot"), noise[1])


@pytest.mark.parametrize(
    ("cluster", "fault"), [(TIMEOUT_S, "scancel"), (1, "a killed worker")], indirect=["cluster"]
)
def test_a_resubmitted_job_completes_the_run(
    launch, submit, send, far_hop, configure, gate, noise, fault
):
    config = configure(transport=far_hop, analysis=GATED_ANALYSES)
    gate.hold(1)
    generator = send("generator", config)
    job = submit("processor", "--ntasks=3 --nodelist=node1", config)
    run = gate.wait_in_flight(launch.folder / "runs")
    if fault == "scancel":
        job.cancel()
        gate.release_workers()
        job.ends_as("CANCELLED", "interrupted by SIGTERM", "start again with --run-id shot")
        assert run.status == "incomplete"
    else:
        rank(launch, 2).kill()
        gate.release_workers()
        job.ends_as("FAILED", "Killed")
    generator.signal(signal.SIGTERM)
    launch.leaves_nothing()

    gate.open()
    launch.environment["SLURM_MPI_TYPE"] = "pmi2"
    job = submit("perlmutter-cpu", "--ntasks-per-node=2 --nodelist=node1", config)
    send("generator", config).ends_with(0)
    job.ends_as("COMPLETED", "resuming")
    check_noise_run(delta.open_run(launch.folder / "runs"), noise[1])


@pytest.mark.parametrize("script", ["processor", "perlmutter-gpu"])
def test_a_missing_pmi_flag_is_an_error(launch, submit, configure, tmp_path, script):
    launch.environment["SLURM_MPI_TYPE"] = "none"
    job = submit(script, "--ntasks=2 --ntasks-per-node=2", configure())
    job.ends_as("FAILED", "2 ranks were started", "--mpi=pmi2", "exit code 2")
    assert not (tmp_path / "runs").exists()


@pytest.mark.usefixtures("stand_in_gpu")
def test_a_pool_on_each_host(cluster, launch, submit, configure, noise, tmp_path):
    config = configure(transport={"engine": "BP5"})
    launch.role("generator", config).ends_with(0)
    launch.environment["SLURM_MPI_TYPE"] = "pmi2"
    before = cluster.hosts[1].bytes_received()
    submit("perlmutter-gpu", "--nodes=2 --ntasks-per-node=2", config).ends_as(
        "COMPLETED",
        "the STFT pool has 1 to itself: rank 1 on node1",
        "the kernel pool has 2 to itself: ranks 2-3 on node2",
    )
    check_noise_run(run := delta.open_run(tmp_path / "runs"), noise[1])
    assert (ranks_in(run, "stft"), ranks_in(run, "kernels")) == ({1}, {2, 3})
    assert cluster.hosts[1].bytes_received() - before > noise[1].nbytes
