"""`doctor`'s verdicts, with stand-ins for the libraries and the senders that it asks."""

import json
import socket
import sys

import pytest

from delta.config.hops import hops
from delta.doctor import access, machine
from delta.doctor.checks import run_checks
from delta.doctor.findings import Finding, gap_from_error
from delta.errors import InputError
from delta.transport.network.control import Offer
from delta.watch.shot_files import ANY_SHOT
from tests.support.records import load

LIVE = {"kind": "live"}
HDF5 = {"engine": "HDF5"}


def probes_answer(monkeypatch, *answers):
    """Make each child process that `doctor` would start print the next answer, or fail with it."""
    remaining = iter(answers)

    def run_probe(_command):
        answer = next(remaining)
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(machine, "_run_probe", run_probe)


@pytest.fixture
def hop(tmp_path):
    """Return a network hop whose port this test holds, without listening on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        params = {"IPAddress": "127.0.0.1", "Port": reserved.getsockname()[1]}
        yield hops(load(tmp_path, source=LIVE, transport={"params": params}))[0]


@pytest.mark.parametrize(
    ("message", "found", "remedy"),
    [
        ("a: b is wrong: change it", "a: b is wrong", "change it"),
        ("it is wrong", "it is wrong", None),
        ("it fails (errno: 5)", "it fails (errno: 5)", None),
    ],
)
def test_an_error_is_split_into_its_cause_and_its_remedy(message, found, remedy):
    assert gap_from_error("x", InputError(message)) == Finding("x", "gap", found, remedy)


@pytest.mark.parametrize(
    ("roles", "topics"),
    [
        (["generator"], "threads transport"),
        (["middleman"], "threads transport relay spool"),
        (["processor"], "MPI kernels threads GPU relay store"),
        ([], "MPI kernels threads GPU transport relay store"),
    ],
)
def test_each_role_gets_its_own_checks(tmp_path, stop, monkeypatch, stand_in_gpu, roles, topics):
    probes_answer(monkeypatch, "2.12 bp5", machine.ProbeError("no MPI"))
    config = load(tmp_path, source=LIVE, transport=HDF5, relay=HDF5)
    found = [finding.topic for finding in run_checks(config, roles, stop)]
    assert found == ["Delta", "engines", *topics.split()]


@pytest.mark.parametrize(("needed", "verdict"), [("DataMan", "gap"), ("BP5", "note")])
def test_a_missing_engine_is_a_gap_only_if_a_hop_uses_it(monkeypatch, needed, verdict):
    probes_answer(monkeypatch, "2.12 SST BP5 BP4")
    finding = machine.check_engines([needed])
    assert finding.verdict == verdict
    assert finding.found.endswith("with ADIOS2 2.12; no DataMan")


@pytest.mark.parametrize(
    ("ranks", "verdict", "phrase"),
    [
        ('hello\n{"library": "M", "size": 2, "has_threads": true}bye', "ok", "joins 2 ranks"),
        ('{"library": "M", "size": 1, "has_threads": true}', "gap", "is alone"),
        ('{"library": "M", "size": 2, "has_threads": false}', "gap", "MPI_THREAD_MULTIPLE"),
        ("usage: mpiexec", "gap", "it started no rank"),
        (None, "note", "without an mpiexec"),
    ],
)
def test_what_mpiexec_starts_decides_the_verdict(monkeypatch, ranks, verdict, phrase):
    probes_answer(monkeypatch, '{"library": "M"}', ranks)
    monkeypatch.setattr(machine, "find_program", {"mpiexec": ranks and "mpiexec"}.get)
    finding = machine.check_mpi()
    assert finding.verdict == verdict
    assert phrase in finding.found


@pytest.mark.parametrize(
    ("mpi", "fabric", "modules", "warning"),
    [
        ("site", "site", "site", None),
        ("env", "env", "env", None),
        ("site", "env", "site", "libfabric.so.1 shadows the site's"),
        ("env", "env", "site", "MPI shadows the site's"),
    ],
)
def test_the_loaded_libraries_are_named(monkeypatch, tmp_path, mpi, fabric, modules, warning):
    loaded = [tmp_path / mpi / "libmpi_gnu_123.so.12", tmp_path / fabric / "libfabric.so.1"]
    (tmp_path / modules).mkdir()
    (tmp_path / modules / loaded[0].name).touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "env"))
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    monkeypatch.setenv("CRAY_LD_LIBRARY_PATH", str(tmp_path / modules))
    report = {"library": "M", "size": 2, "has_threads": True, "loaded": list(map(str, loaded))}
    probes_answer(monkeypatch, '{"library": "M"}', json.dumps(report))
    monkeypatch.setattr(machine, "find_program", {"mpiexec": "mpiexec"}.get)
    finding = machine.check_mpi()
    assert f"loads {loaded[0]}, {loaded[1]}" in finding.found
    assert finding.verdict == ("note" if warning else "ok")
    assert not warning or warning in finding.found


def test_a_probe_runs_outside_the_batch_job_and_reports_its_last_error(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    with pytest.raises(machine.ProbeError, match=r"^KeyError: 'SLURM_JOB_ID'$"):
        machine._run_probe([sys.executable, "-S", "-c", "import os; os.environ['SLURM_JOB_ID']"])


def test_more_threads_than_cpus_are_noted():
    assert [machine.check_cpus(threads).verdict for threads in (1, 10**6)] == ["ok", "note"]


@pytest.mark.parametrize(
    ("offer", "shot", "verdict", "phrase"),
    [
        (Offer(7), 7, "ok", "waits for a receiver"),
        (Offer(7, is_busy=True), ANY_SHOT, "ok", "has a receiver"),
        (Offer(7), 8, "gap", "answers, but"),
        (Offer(7, "SST"), 7, "gap", "but with 'SST'"),
    ],
)
def test_a_senders_answer_must_match(hop, stop, monkeypatch, offer, shot, verdict, phrase):
    monkeypatch.setattr(access, "ask_offer", lambda *_: offer)
    finding = access.check_receiving_end("transport", hop, shot, stop)
    assert finding.verdict == verdict
    assert phrase in finding.found


@pytest.mark.parametrize(("shot", "verdict"), [(7, "gap"), (ANY_SHOT, "note")])
def test_a_sender_need_not_listen_between_shots(hop, stop, shot, verdict):
    finding = access.check_receiving_end("transport", hop, shot, stop)
    assert finding.verdict == verdict
    assert "the connection is refused" in finding.found


def test_a_folder_below_a_file_is_a_gap(tmp_path):
    (tmp_path / "file").touch()
    assert access.check_folder("spool", tmp_path / "new", "spool.path").verdict == "ok"
    assert access.check_folder("spool", tmp_path / "file/new", "spool.path").verdict == "gap"
