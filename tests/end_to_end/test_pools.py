"""Which ranks serve which pool, by the ledger's own timings."""

import signal
import socket

import pytest

import delta
from tests.support.gate import GATED_ANALYSES
from tests.support.records import check_noise_run
from tests.support.roles import rank, ranks_in

pytestmark = pytest.mark.slow

HOST = socket.gethostname()


def max_at_once(run, stage):
    timings = [t for entry in run.ledger for t in entry.timings if t.stage == stage]
    return max(sum(o.start <= t.start < o.start + o.seconds for o in timings) for t in timings)


@pytest.mark.parametrize(
    ("ranks", "flags", "stft", "kernels", "said"),
    [
        (5, ["--num_ranks_preprocess", 2], {1, 2}, {3, 4}, f"2 to itself: ranks 3-4 on {HOST}"),
        (4, ["--num_ranks_preprocess", 1, "--num_ranks_analysis", 1], {1}, {2}, "leave 1 of the"),
        (2, ["--num_ranks_analysis", 4], {1}, {1}, f"the pools share rank 1 on {HOST}"),
    ],
    ids=["the rest", "too many", "too few"],
)
def test_a_plain_launch(launch, configure, noise, tmp_path, ranks, flags, stft, kernels, said):
    config = configure(transport={"engine": "BP5"})
    processor = launch.role("processor", config, *flags, ranks=ranks, apart=True)
    launch.role("generator", config).ends_with(0)
    processor.ends_with(0, said)
    launch.leaves_nothing()
    check_noise_run(run := delta.open_run(tmp_path / "runs"), noise[1])
    assert (ranks_in(run, "stft"), ranks_in(run, "kernels")) == (stft, kernels)


def test_shared_pools_keep_to_their_sizes(launch, configure, noise, tmp_path):
    sizes = {"stft_workers": 1, "kernel_workers": 2, "batch_mb": 0.002}
    config = configure(transport={"engine": "BP5"}, processor=sizes)
    launch.role("generator", config).ends_with(0)
    launch.role("processor", config, ranks=4).ends_with(
        0, "share ranks 1-3", "the STFT pool may use 1 and the kernel pool 2"
    )
    check_noise_run(run := delta.open_run(tmp_path / "runs"), noise[1])
    assert max_at_once(run, "stft") == 1
    assert max_at_once(run, "kernels") <= 2


def test_pools_apart_stop_cleanly_and_run_resumes_them(launch, configure, gate, noise, tmp_path):
    config = configure(processor={"stft_workers": 1, "kernel_workers": 1}, analysis=GATED_ANALYSES)
    gate.hold(1)
    generator = launch.role("generator", config)
    processor = launch.role("processor", config, "--run-id", "mine", ranks=3, apart=True)
    gate.wait_in_flight(tmp_path / "runs")
    for number in (2, 1, 0):
        rank(launch, number).send_signal(signal.SIGTERM)
    gate.release_workers()
    processor.ends_with(1, "interrupted by SIGTERM")
    generator.signal(signal.SIGTERM)
    launch.leaves_nothing()
    assert delta.open_run(tmp_path / "runs").status == "incomplete"

    gate.open()
    launch.delta("run", "--config", config, "--run-id", "mine").ends_with(0, "1 to itself: rank 2")
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])
