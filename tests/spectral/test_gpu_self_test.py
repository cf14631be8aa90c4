"""What a user is told when CuPy is there, but cannot compute."""

import sys

import numpy as np
import pytest

from delta.errors import InputError
from delta.spectral.gpu_self_test import require_working_gpus


def test_each_threads_gpu_is_tried(stand_in_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("DELTA_TEST_N_GPUS", "4")
    monkeypatch.setenv("DELTA_TEST_GPUS_USED", str(tmp_path))
    require_working_gpus(3)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"gpu-{n}-rank-0" for n in range(3)]


@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_wrong_results_are_refused(stand_in_gpu, monkeypatch, factor):
    irfft = stand_in_gpu.fft.irfft
    monkeypatch.setattr(stand_in_gpu.fft, "irfft", lambda *a, **k: irfft(*a, **k) * factor)
    with pytest.raises(InputError, match=r"GPU 0 differ from the CPU's by (1.0e-03|nan)"):
        require_working_gpus()


def test_a_missing_driver_is_named(stand_in_gpu, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")

    monkeypatch.setattr(stand_in_gpu.cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(InputError, match=r"finds no GPU here \(cudaErrorInsufficientDriver"):
        require_working_gpus()


@pytest.mark.parametrize(
    "source",
    [
        "raise ImportError('\\n====\\nFailed to import CuPy.') from OSError('libcudart is gone')",
        "raise OSError('libcudart is gone')",
    ],
)
def test_a_failed_import_keeps_its_cause(monkeypatch, tmp_path, source):
    (tmp_path / "cupy.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(InputError, match=r"cannot be imported \(libcudart is gone\)"):
        require_working_gpus()
