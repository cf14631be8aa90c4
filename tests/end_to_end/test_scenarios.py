"""The roles as separate processes, in the paper's three scenarios and under every launcher."""

import json
import re
import shutil
import time

import numpy as np
import pytest

import delta
from tests.support.oracle import Oracle
from tests.support.parts import has_dataman
from tests.support.processes import hop
from tests.support.records import (
    FS,
    check_chunk,
    check_noise_run,
    noise_source,
    relative_fluctuation,
)
from tests.support.roles import ranks_in

pytestmark = pytest.mark.slow


def test_from_a_bp_file_after_the_generator_has_left(launch, configure, noise, tmp_path):
    config = configure(transport={"engine": "BP5"})
    launch.role("generator", config).ends_with(0, "sent 8 chunks")
    noise[0]["path"].unlink()
    processor = launch.role("processor", config, "--set", "source.chunk_size=500")
    processor.ends_with(0, "8 of 8 chunks stored", "made with source.chunk_size 1000, not 500")
    run = delta.open_run(tmp_path / "runs")
    check_noise_run(run, noise[1])
    assert run.config["source"]["chunk_size"] == 1000


def test_a_run_with_no_good_channel_warns(launch, shot_file):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "0101-0102", "time_s": [-1, 0]}
    config = launch.config(source=source, transport={"engine": "BP5"})
    launch.run(config).ends_with(0, "warning: every channel is bad")


@pytest.mark.parametrize(
    ("ranks", "arrays", "workers"),
    [
        (None, "auto", "worker threads: "),
        (1, "auto", "worker threads: 1 in the STFT pool, 1 in the kernel pool"),
        (2, "auto", "1 by shared memory, 0 by MPI"),
        (4, "auto", "3 by shared memory, 0 by MPI"),
        (3, "mpi", "0 by shared memory, 2 by MPI"),
    ],
)
def test_generator_to_processor(launch, configure, noise, tmp_path, ranks, arrays, workers):
    config = configure(processor={"arrays": arrays})
    generator = launch.role("generator", config)
    launch.role("processor", config, "--run-id", "mine", ranks=ranks).ends_with(0, workers)
    generator.ends_with(0)
    launch.leaves_nothing()
    run = delta.open_run(tmp_path / "runs", "mine")
    check_noise_run(run, noise[1])
    working = ranks_in(run, "stft") | ranks_in(run, "kernels")
    assert working <= (set(range(1, ranks)) if ranks and ranks > 1 else {0})
    assert ranks_in(run, "store") == working | {0}  # Rank 0 stores the samples.


@pytest.mark.parametrize(
    ("order", "engines"),
    [
        (("generator", "middleman", "processor"), ("DataMan", "DataMan")),
        (("processor", "middleman", "generator"), ("DataMan", "DataMan")),
        (("middleman", "generator", "processor"), ("DataMan", "DataMan")),
        (("processor", "middleman", "generator"), ("BP4", "DataMan")),
        (("processor", "generator", "middleman"), ("DataMan", "BP5")),
    ],
    ids="-".join,
)
def test_through_the_middleman_in_any_order(launch, configure, noise, tmp_path, order, engines):
    config = configure(transport=hop(engines[0]), relay=hop(engines[1]))
    roles = []
    for role in order:
        if roles:
            roles[-1].wait_for_log("waiting for")
        roles.append(launch.role(role, config, ranks=2 if role == "processor" else None))
    for role in roles:
        role.ends_with(0)
    launch.leaves_nothing()
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])


@pytest.mark.parametrize("engine", ["DataMan", "BP5"])
def test_a_pause_past_datamans_time_out_is_not_the_end(launch, tmp_path, engine):
    source, samples = noise_source(tmp_path, n_samples=2000)
    config = launch.config(
        source=source, stft={"nfft": 64}, transport=hop(engine), relay=hop(engine)
    )
    launch.run(config, "--slow", 7).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    check_noise_run(run, samples)
    assert not list(tmp_path.glob("streams/*"))


def test_real_time_pacing_sends_no_chunk_before_it_was_recorded(launch, tmp_path):
    np.savez(tmp_path / "slow.npz", data=np.random.default_rng(0).random((2, 300)), fs=100)
    source = {"kind": "array", "path": "slow.npz", "chunk_size": 100}
    config = launch.config(source=source, stft={"nfft": 16}, transport=hop())
    processor = launch.role("processor", config)
    processor.wait_for_log("waiting for")
    started = time.time()
    launch.role("generator", config, "--realtime").ends_with(0)
    processor.ends_with(0)
    ledger = delta.open_run(tmp_path / "runs").ledger
    assert len(ledger) == 3
    for entry in ledger:
        assert entry.timings[0].start > started + entry.chunk + 1


@pytest.mark.parametrize("arrays", ["auto", "mpi"])
def test_a_kstar_shot_is_normalised_and_screened(launch, shot_file, tmp_path, arrays):
    config = launch.config(
        source={
            "kind": "kstar_ecei",
            "path": shot_file,
            "time_s": [-0.02, 0.041],
            "bad_channels": "1208",
        },
        transport=hop(),
        analysis=[
            {"kind": "cross_spectrum", "ref": "1204", "band_hz": [0, 6e4]},
            {"kind": "coherence", "pairs": "vertical"},
            {"kind": "cross_phase", "pairs": "vertical"},
            {
                "kind": "cross_correlation",
                "name": "along",
                "pairs": "horizontal",
                "max_lag_s": 1e-4,
            },
        ],
        processor={"arrays": arrays, "threads": 2, "batch_mb": 0.1},
    )
    command = launch.run(config, ranks=3).ends_with(0)
    run = delta.open_run(tmp_path / "runs", command.out.strip())
    assert (run.status, run.shot) == ("complete", 22289)
    assert [entry.fate for entry in run.ledger] == ["stored"] * 3 + ["skipped"]
    assert "too short: 500 samples" in run.ledger[3].reason
    assert run["coherence"][[0, 3]].isnull().all()  # before the plasma, and too short
    assert run.ledger[2].bad_channels == {
        "0305": ["low signal"],
        "1208": ["listed"],
        "1708": ["low signal"],
        "2102": ["low signal", "saturated offset", "saturated signal"],
    }
    names = run.channels.channel.values.tolist()
    bad = [names.index(name) for name in run.ledger[2].bad_channels]
    with np.errstate(divide="ignore", invalid="ignore"):
        signal = relative_fluctuation(shot_file, names, 2)
    check_chunk(run, 2, signal, names, 5e5, 512, bad)
    assert run["cross_spectrum"].units == "(dT/T)^2/Hz"
    assert run.channels.z.sel(channel="1304") > run.channels.z.sel(channel="1204")
    assert run.source_attributes["LoFreq"] == 94


def test_a_pair_reads_in_either_order(launch, configure, noise, tmp_path):
    kinds = ["cross_spectrum", "cross_power", "coherence", "cross_phase", "cross_correlation"]
    analysis = [{"kind": kind} for kind in kinds]
    analysis.append({"kind": "cross_correlation", "name": "near", "max_lag_s": 1e-4})
    config = configure(analysis=analysis, transport={"engine": "BP5"})
    launch.run(config).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    for ref, cmp in ((1, 3), (3, 1)):
        oracle = Oracle(noise[1][:, :1000], [ref], [cmp], FS, 64)
        for name in run:
            found = run.pair(name, str(ref), str(cmp))
            assert (found.dims[0], found.ref, found.cmp) == ("time", str(ref), str(cmp))
            oracle.check(found.kind, found[:1])


def test_the_demo(launch, tmp_path):
    demo = launch.delta("demo", "--out", "found").ends_with(0, "relayed 20 chunks", "worker ranks")
    launch.leaves_nothing()
    assert ("DataMan at" if has_dataman() else "has no DataMan") in demo.log
    assert float(re.search(r"Mode frequency: (\S+) kHz", demo.out)[1]) == pytest.approx(
        11.7, abs=0.05
    )
    run = delta.open_run(tmp_path / "found")
    assert [run[name].sizes["pair"] for name in run.analyses[:4]] == [18_528] * 4
    assert f"The report is found/{run.id}.html\n" in demo.out
    assert "2/1 island at 8 kHz, on q = 2.0 (planted: 2/1 at 8 kHz)" in demo.out
    assert (tmp_path / demo.out.split()[-1]).read_bytes().startswith(b"\x89PNG")
    assert "set the pace" in (tmp_path / f"found/{run.id}.html").read_text()
    assert sum(path.stat().st_size for path in (tmp_path / "found").rglob("*")) < 500e6

    *of_island, listed = json.loads(launch.delta("runs", "found", "--json").ends_with(0).out)
    assert [(each["shot"], each["status"]) for each in of_island] == [(22290, "complete")] * 3
    assert (listed["run_id"], listed["status"]) == (run.id, "complete")
    assert "20/20" in launch.delta("runs", "found").ends_with(0).out
    status = launch.delta("status", "found", run.id).ends_with(0).out
    assert "chunks 0-19" in status
    assert "0305, 1708, 2102" in status
    ledger = json.loads(launch.delta("status", "found", "--json").ends_with(0).out)["ledger"]
    assert [entry["fate"] for entry in ledger] == ["stored"] * 20
    shutil.rmtree(tmp_path / "found")
