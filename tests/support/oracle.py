"""The quantities from SciPy in double precision, and the tolerances of docs/maths.md."""

import numpy as np
import scipy.signal


def cross_spectra(samples, ref, cmp, fs, nfft, overlap=0.5, window="hann", detrend="constant"):
    """Return the cross-spectrum S of each pair, and the power spectrum of each channel."""
    x = np.asarray(samples, np.float64)
    options = {
        "fs": fs,
        "nperseg": nfft,
        "noverlap": int(overlap * nfft),
        "window": window,
        "detrend": False if detrend == "none" else detrend,
    }
    S = np.empty((len(ref), nfft // 2 + 1), complex)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(ref), 2000):
            part = slice(start, start + 2000)
            S[part] = scipy.signal.csd(x[ref[part]], x[cmp[part]], **options)[1].conj()
        return S, scipy.signal.welch(x, **options)[1]


def correlation(S, fs, nfft):
    """Return fs times the inverse FFT of the two-sided S, from lag -(nfft // 2) up."""
    halves = np.ones(S.shape[-1])
    halves[1 : (nfft + 1) // 2] = 0.5
    return np.fft.fftshift(fs * np.fft.irfft(S * halves, nfft), axes=-1)


class Oracle:
    """SciPy's results for the pairs of rows `ref` and `cmp`. `tighten` scales the tolerances."""

    def __init__(self, samples, ref, cmp, fs, nfft, *, tighten=1.0, **stft):
        ref, cmp = np.asarray(ref), np.asarray(cmp)
        self.fs = fs
        self.nfft = nfft
        self.tighten = tighten
        self.S, self.power = cross_spectra(samples, ref, cmp, fs, nfft, **stft)
        self.norm = np.sqrt(self.power[ref]) * np.sqrt(self.power[cmp])
        # The tolerances hold only in bins within 40 dB of each channel's peak.
        strong = self.power > 1e-4 * self.power.max(axis=1, keepdims=True)
        self.is_strong_bin = strong[ref] & strong[cmp]
        variance = self.power.sum(axis=1) * fs / nfft
        self.deviations = np.sqrt(variance[ref]) * np.sqrt(variance[cmp])

    def check(self, name, result):
        """Check a DataArray of (pair, frequency or lag), of any band or range of lags."""
        values = result.to_numpy()
        if name == "cross_correlation":
            lags = np.rint(result.lag.to_numpy() * self.fs).astype(int) + self.nfft // 2
            expected = correlation(self.S, self.fs, self.nfft)[:, lags]
            self._assert_within(np.abs(values - expected) / self.deviations[:, None], 1e-4)
            return
        bins = np.rint(result.frequency.to_numpy() * self.nfft / self.fs).astype(int)
        np.testing.assert_allclose(result.frequency, np.fft.rfftfreq(self.nfft, 1 / self.fs)[bins])
        is_strong_bin = self.is_strong_bin[:, bins]
        S = self.S[:, bins][is_strong_bin]
        norm = self.norm[:, bins][is_strong_bin]
        values = values[is_strong_bin]
        if name == "cross_spectrum":
            self._assert_within(np.abs(values - S) / norm, 1e-4)
        elif name == "cross_power":
            self._assert_within(np.abs(values - np.abs(S)) / norm, 1e-4)
        elif name == "coherence":
            self._assert_within(np.abs(values - np.abs(S) / norm), 1e-4)
            assert values.max() <= 1
        else:
            assert name == "cross_phase"
            phase_error = np.angle(np.exp(1j * values.astype(float)) * S.conj())
            self._assert_within(np.abs(phase_error)[np.abs(S) > 0.1 * norm], 1e-3)

    def _assert_within(self, errors, tolerance):
        assert errors.size
        assert errors.max() <= tolerance * self.tighten


def mixed_noise(n_channels, n_samples, seed=0):
    """Return channels that share a delayed signal, so that each pair has coherence and phase."""
    rng = np.random.default_rng(seed)
    common = rng.standard_normal(n_samples)
    delayed = [np.roll(common, channel % 5) for channel in range(n_channels)]
    return rng.standard_normal((n_channels, n_samples)) + delayed


def segment_spectra(samples, nfft, window="hann"):
    """Return spectra of (channel, segment, frequency), half overlapped and in no set unit."""
    x = np.lib.stride_tricks.sliding_window_view(np.asarray(samples, float), nfft, axis=1)
    x = x[:, :: nfft - nfft // 2]
    return np.fft.rfft(
        scipy.signal.detrend(x, type="constant") * scipy.signal.get_window(window, nfft)
    )


def worst_error(result, expected):
    """Return the largest difference, in units of each channel's RMS."""
    expected = np.asarray(expected)
    return np.max(np.abs(np.asarray(result) - expected).max(axis=1) / expected.std(axis=1))
