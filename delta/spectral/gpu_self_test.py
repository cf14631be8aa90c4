"""Proves that a GPU can compute, with a small analysis whose results must be the CPU's.

CuPy imports, and sees a card, without cuFFT, cuBLAS or its compiler NVRTC. It loads each at the
first use, which would otherwise be the first chunk of a shot.
"""

import os

import numpy as np

from delta.errors import InputError
from delta.spectral.cross import QuantityRequest, all_bins, all_lags, cross_pass
from delta.spectral.gpu import Gpu, device_number, root_cause, thread_gpu
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import tile_pairs

N_CHANNELS = 16
N_SAMPLES = 512
NFFT = 64
TOLERANCE = 1e-4  # This is the accuracy that docs/maths.md states, as a share of the largest value.


def require_working_gpus(n_workers: int = 1) -> None:
    """Raise InputError unless the GPUs of this process's first `n_workers` workers compute."""
    for number in sorted({device_number(worker) for worker in range(n_workers)}):
        try:
            error = _relative_error(thread_gpu(number))
        except Exception as failure:  # Each of CUDA's libraries fails in a way of its own.
            raise InputError(
                f'device is "gpu", but GPU {number} cannot compute ({root_cause(failure)}): '
                'install the extra "gpu", which has CUDA\'s libraries, see that the card is '
                'free, or set device to "cpu"'
            ) from failure
        if not error <= TOLERANCE:
            remedy = "unset CUPY_TF32" if "CUPY_TF32" in os.environ else "use another node"
            raise InputError(
                f'device is "gpu", but the results of GPU {number} differ from the CPU\'s by '
                f'{error:.1e} of their size: {remedy}, or set device to "cpu"'
            )


def _relative_error(gpu: Gpu) -> float:
    """Analyse noise on the GPU and on the CPU, and return the worst difference, or NaN."""
    samples = np.random.default_rng(0).integers(-1000, 1000, (N_CHANNELS, N_SAMPLES), np.int16)
    channels = np.arange(N_CHANNELS, dtype=np.int32)
    stft = Stft(1.0, np.hanning(NFFT), NFFT // 2, "linear", channels, all_bins(NFFT), "single")
    pairs = tile_pairs(channels.repeat(N_CHANNELS), np.tile(channels, N_CHANNELS), N_CHANNELS)
    on_gpu = []
    on_cpu = []
    for quantity, span, dtype in (
        ("cross_spectrum", all_bins(NFFT), np.complex64),
        ("cross_correlation", all_lags(NFFT), np.float32),
    ):
        shape = len(pairs.ref), len(span)
        on_gpu.append(QuantityRequest(quantity, span, gpu.host_array(shape, dtype)))
        on_cpu.append(QuantityRequest(quantity, span, np.empty(shape, dtype)))
    GpuSpectra(gpu, stft, samples).cross_pass(pairs, on_gpu)
    cross_pass(stft(samples), pairs, on_cpu)
    errors = [
        np.abs(found.out - expected.out).max() / np.abs(expected.out).max()
        for found, expected in zip(on_gpu, on_cpu, strict=True)
    ]
    return float(np.max(errors))
