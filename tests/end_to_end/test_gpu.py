"""The GPU path through whole runs, on a real GPU or on its stand-in."""

import sys

import numpy as np
import pytest

import delta
from tests.support.records import check_chunk, check_noise_run, relative_fluctuation, stored_run


@pytest.mark.parametrize("arrays", ["auto", "mpi"])
@pytest.mark.slow
def test_a_kstar_shot_on_the_gpu(launch, shot_file, tmp_path, gpu, arrays):
    config = launch.config(
        source={"kind": "kstar_ecei", "path": shot_file, "channels": "0101-0408"},
        transport={"engine": "BP5"},
        device="gpu",
        processor={"arrays": arrays, "batch_mb": 1},
    )
    launch.run(config).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    names = run.channels.channel.values.tolist()
    check_chunk(
        run, 3, relative_fluctuation(shot_file, names, 3), names, 5e5, 512, [names.index("0305")]
    )


@pytest.mark.slow
def test_ranks_spread_over_a_nodes_gpus(launch, configure, noise, tmp_path, stand_in_gpu):
    launch.environment |= {"DELTA_TEST_N_GPUS": "4", "DELTA_TEST_GPUS_USED": str(tmp_path)}
    config = configure(device="gpu", processor={"batch_mb": 0.002})
    launch.run(config, ranks=5).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    check_noise_run(run, noise[1])
    ranks = {t.rank for entry in run.ledger for t in entry.timings if t.stage == "kernels"}
    used = {path.name for path in tmp_path.glob("gpu-*")}
    assert used == {f"gpu-{rank % 4}-rank-{rank}" for rank in range(1, 5)}
    assert len(ranks) > 1


@pytest.mark.parametrize("ranks", [None, 2])
@pytest.mark.slow
def test_without_a_gpu_the_processor_refuses_to_start(launch, configure, stand_in_gpu, ranks):
    launch.environment["DELTA_TEST_N_GPUS"] = "0"
    processor = launch.role("processor", configure(device="gpu"), ranks=ranks)
    assert "waiting for" not in processor.ends_with(2, "finds no GPU", '"cpu"').log


@pytest.mark.parametrize(("apart", "words"), [(False, ()), (True, ("--watch",))])
@pytest.mark.slow
def test_one_rank_that_cannot_compute_is_named_before_connecting(
    launch, configure, stand_in_gpu, apart, words
):
    launch.environment["DELTA_TEST_NO_CUFFT"] = "3"
    config = configure(device="gpu", processor={"stft_workers": 1, "kernel_workers": 2})
    processor = launch.role("processor", config, *words, ranks=4, apart=apart)
    assert "waiting for" not in processor.ends_with(2, "rank 3", "compute (libcufft.so.11").log


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(delta.InputError, match=r'CuPy cannot be imported.*extra "gpu"'):
        delta.analyze(np.ones((2, 2000)), 1e3, device="gpu")


def test_samples_go_up_as_recorded(stand_in_gpu):
    delta.analyze(np.ones((3, 2000), np.int16), 1e3, device="gpu")
    large = [(dtype, shape) for dtype, shape in stand_in_gpu.uploaded if np.prod(shape) > 600]
    assert large == [(np.int16, (3, 2000))]


def test_a_chunk_goes_up_once_for_all_its_batches(stand_in_gpu, noise, tmp_path):
    settings = {"device": "gpu", "stft": {"nfft": 64}, "processor": {"batch_mb": 0.002}}
    check_noise_run(stored_run(tmp_path, noise[0], **settings), noise[1])
    assert [shape for _, shape in stand_in_gpu.uploaded if 1000 in shape] == [(5, 1000)] * 8
