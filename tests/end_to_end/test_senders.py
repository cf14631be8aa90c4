"""Several senders, one run."""

import numpy as np
import pytest
import xarray as xr

import delta
from delta.sources.kstar.simulator import simulate
from tests.support.gate import GATED_ANALYSES
from tests.support.processes import hop, wait_for
from tests.support.records import (
    FS,
    check_chunk,
    check_noise_run,
    noise_source,
    relative_fluctuation,
    stored_run,
)

pytestmark = pytest.mark.slow

BLOCKS = {"A": "0-2", "B": "3-4"}
ALL_PAIRS, PAIRS_OF_A = 15, 6


@pytest.fixture
def split(launch, noise):
    """The noise's channels, shared out between the senders A and B."""

    def write(*, of_b=None, live=False, **settings):
        senders = {
            name: {"source": {} if live else {"channels": block}, "transport": hop(dead_after_s=1)}
            for name, block in BLOCKS.items()
        }
        senders["B"] |= of_b or {}
        source = {"chunk_size": 1000} if live else noise[0]
        return launch.config(source=source, senders=senders, stft={"nfft": 64}, **settings)

    return write


def n_finite_pairs(run):
    return run["coherence"].notnull().all("frequency").sum("pair").values.tolist()


def test_pairs_across_two_ecei_arrays(launch, shot_file, tmp_path):
    (tmp_path / "ECEI.022289.GT.h5").symlink_to(shot_file)
    simulate(other := tmp_path / "ECEI.022289.GR.h5", 6, seed=1)
    config = launch.config(
        shot=22289,
        source={
            "kind": "kstar_ecei",
            "path": "ECEI.{shot:06d}.{sender}.h5",
            "channels": "1203-1304",
        },
        senders={
            "GT": {"relay": {}},
            "GR": {"transport": {"engine": "HDF5", "compression": "lz4"}},
        },
        analysis=[
            {"kind": "coherence", "ref": "GT.1204", "cmp": "GR.1203-GR.1304"},
            {"kind": "cross_phase", "pairs": "horizontal"},
        ],
    )
    assert "8 channels" in launch.delta("check", "--config", config).ends_with(0).out
    launch.run(config).ends_with(0)
    run, names = delta.open_run(tmp_path / "runs"), ["1203", "1204", "1303", "1304"]
    joined = [f"{sender}.{name}" for sender in ("GT", "GR") for name in names]
    assert (run.status, list(run.channels.channel)) == ("complete", joined)
    assert list(run["cross_phase"].ref) == joined[::2]  # the arrays are not neighbours
    samples = np.vstack([relative_fluctuation(file, names, 3) for file in (shot_file, other)])
    check_chunk(run, 3, samples, joined, 5e5, 512)


def test_a_resume_without_the_first_sender_erases_nothing(launch, split, noise, tmp_path):
    config = split(processor={"late_s": 1})
    for sender, status in (("A", 0), ("B", 1)):
        generator = launch.role("generator", config, "--sender", sender)
        processor = launch.role("processor", config, "--run-id", "r")
        processor.ends_with(1, "went without the sender B")
        generator.ends_with(status)
        assert n_finite_pairs(delta.open_run(tmp_path / "runs")) == [PAIRS_OF_A] * 8
    assert "to fill them in, start every sender" in processor.log
    signal = delta.open_run(tmp_path / "runs").signal()
    np.testing.assert_array_equal(signal[:3], noise[1][:3])
    assert signal[3:].isnull().all()


def test_a_sender_that_dies_is_named_and_a_resume_fills_in_its_channels(
    launch, split, gate, tmp_path
):
    filters = [{"kind": "bandpass", "band_hz": [5000, 20000], "order": 2}]
    source, _ = noise_source(tmp_path, n_samples=30_000)  # in place of the shorter one
    config = split(
        of_b={"transport": hop(dead_after_s=2, redial_s=4)},
        preprocess=filters,
        analysis=GATED_ANALYSES,
    )
    gate.hold(2, reach=1)
    processor = launch.role("processor", config, "--run-id", "r")
    b = launch.role("generator", config, "--sender", "B")
    b.wait_for_log("sending on")
    a = launch.role("generator", config, "--sender", "A")
    run = gate.wait_in_flight(tmp_path / "runs")
    gate.kill(b)
    gate.open()
    processor.ends_with(1, "went without the sender B")
    a.ends_with(0)
    n_whole = sum(not entry.absent_senders for entry in run.ledger)
    assert (run.status, 3 <= n_whole <= 8) == ("incomplete", True)
    assert n_finite_pairs(run) == [ALL_PAIRS] * n_whole + [PAIRS_OF_A] * (30 - n_whole)
    last = run.ledger[-1]
    assert "without the sender B: lost the sender" in last.reason
    assert (last.absent_senders, last.bad_channels["3"]) == (["B"], ["sender absent"])
    assert run.summary.level[-1].isnull().values.tolist() == [False] * 3 + [True] * 2

    launch.run(config, "--run-id", "r", "--set", "processor.late_s=100").ends_with(0)
    (calm := tmp_path / "calm").mkdir()
    alone = stored_run(calm, source, stft={"nfft": 64}, preprocess=filters)
    assert (run.status, [entry.absent_senders for entry in run.ledger]) == ("complete", [[]] * 30)
    np.testing.assert_array_equal(run.signal(preprocess=[]), alone.signal(preprocess=[]))
    for name in alone:
        np.testing.assert_array_equal(run[name], alone[name])


def test_a_sender_that_is_late_is_waited_for_and_named(launch, split, noise, tmp_path):
    config = split(of_b={"relay": hop(dead_after_s=1)})
    processor = launch.role("processor", config)
    a = launch.role("generator", config, "--sender", "A")
    processor.wait_for_log("waiting for B")
    others = [launch.role(role, config, "--sender", "b") for role in ("generator", "middleman")]
    for role in (processor, a, *others):
        role.ends_with(0)
    check_noise_run(run := delta.open_run(tmp_path / "runs"), noise[1])
    assert "the sender B was" in run.ledger[0].reason


def test_a_sender_that_never_comes(launch, split, tmp_path):
    config = split(processor={"late_s": 0.5})
    a = launch.role("generator", config, "--sender", "A")
    unseen = "--set=senders.B.source.path=elsewhere.npz"
    launch.role("processor", config, unseen).ends_with(1, "the sender B has not come", "late_s")
    assert not list(tmp_path.glob("runs/*"))

    launch.role("processor", config).ends_with(1, "chunks 0-7 went without the sender B")
    a.ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    assert n_finite_pairs(run) == [PAIRS_OF_A] * 8
    assert "without the sender B: it has not connected" in run.ledger[3].reason


@pytest.mark.parametrize("n_of_b", [8000, 5500])
def test_the_ranks_of_a_simulation(launch, split, noise, tmp_path, n_of_b):
    config, samples = split(live=True), noise[1]
    processor = launch.role("processor", config)
    with delta.open_stream(config, FS, ["0", "1", "2"], sender="A", linger_s=None) as a:
        a.write(samples[:3])
        with delta.open_stream(config, FS, ["3", "4"], sender="B", linger_s=0) as b:
            b.write(samples[3:, :n_of_b])
            wait_for(lambda: b.status.delivered >= 5, "both to be heard")
        flush = launch.delta("flush", "--config", config, "--sender", "B")
    flush.ends_with(n_of_b < 8000)
    processor.ends_with(n_of_b < 8000)
    launch.leaves_nothing()
    run = delta.open_run(tmp_path / "runs")
    if n_of_b == 8000:
        check_noise_run(run, samples)
        return
    assert n_finite_pairs(run) == [ALL_PAIRS] * 5 + [PAIRS_OF_A] * 3
    with xr.open_zarr(tmp_path / "runs" / run.id / "samples.zarr", chunks=None) as group:
        assert group.length[:, 4].values.tolist() == [1000] * 5 + [500, 0, 0]
        np.testing.assert_array_equal(group.samples[5, 3:, :500], samples[3:, 5000:5500])
    reasons = [entry.reason.partition("without the sender B: ")[2] for entry in run.ledger[5:]]
    assert [reason.partition(";")[0] for reason in reasons] == [
        "its stream ended within this chunk",
        *["its stream had ended"] * 2,
    ]


def test_a_chunk_that_one_sender_cannot_give_holds_up_nothing(launch, noise, tmp_path):
    senders = {name: {"source": {"channels": block}} for name, block in BLOCKS.items()}
    config = launch.config(
        source=noise[0] | {"mask_bad": False},
        senders=senders,
        transport={"engine": "HDF5"},
        stft={"nfft": 64},
    )
    launch.role("generator", config).ends_with(2, "give --sender NAME")
    for generator in [launch.role("generator", config, "--sender", name) for name in BLOCKS]:
        generator.ends_with(0)
    for lost in ("*.B.*/chunk-000001.h5", "*/chunk-000006.h5"):
        for path in tmp_path.glob(f"streams/{lost}"):
            path.unlink()
    launch.role("processor", config).ends_with(1, "chunk 1 went without the sender B")
    run = delta.open_run(tmp_path / "runs")
    assert n_finite_pairs(run) == [ALL_PAIRS, PAIRS_OF_A, *[ALL_PAIRS] * 4, 0, ALL_PAIRS]
    assert run.ledger[6].fate == "missing"
    assert all(f"the sender {name}: deleted from" in run.ledger[6].reason for name in BLOCKS)
