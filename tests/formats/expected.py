"""What the samples must hold, computed from the kept sources with NumPy and SciPy alone."""

import h5py
import numpy as np
import scipy.signal
import scipy.stats
from numpy.testing import assert_allclose

from tests.formats import samples
from tests.formats.samples import ARRAY_CHANNELS, CHUNK_SIZE, ECEI_CHANNELS, FORMAT_1, FS, NFFT
from tests.support.oracle import Oracle, segment_spectra

ECEI_FATES = ["stored", "stored", "stored", "skipped"]
N_GOOD = 4  # The ECEI channels after these are listed as bad, or dead.


def ecei_counts():
    """Return the KSTAR file's samples as they were recorded."""
    with h5py.File(FORMAT_1 / samples.ECEI_FILE) as file:
        return np.array([file[f"ECEI/ECEI_GT{name}/Voltage"] for name in ECEI_CHANNELS])


def chunk_of(values, chunk):
    return values[:, chunk * CHUNK_SIZE : (chunk + 1) * CHUNK_SIZE].astype(float)


def ecei_volts(chunk):
    """Return a chunk in volts above the offset, whose window is samples 6 to 205."""
    counts = ecei_counts()
    return 1e-4 * (chunk_of(counts, chunk) - np.median(counts[:, 6:206], axis=1, keepdims=True))


def ecei_signal(chunk):
    """Return a chunk as dT/T."""
    volts = ecei_volts(chunk)
    return volts / volts.mean(axis=1, keepdims=True) - 1


def array_samples():
    with np.load(FORMAT_1 / samples.ARRAY_FILE) as file:
        return file["data"]


def fates(run):
    return [entry.fate for entry in run.ledger]


def check_pairs(name, found, signal, names, n_good):
    """Check one chunk of a result over pairs. A pair with a bad channel must be NaN."""
    ref, cmp = (np.array([names.index(n) for n in found[end].values]) for end in ("ref", "cmp"))
    is_good = (ref < n_good) & (cmp < n_good)
    Oracle(signal, ref[is_good], cmp[is_good], FS, NFFT).check(name, found[is_good])
    assert np.isnan(found[~is_good]).all()


def check_summary(run, chunk, signal, raw, names, n_good):
    """Check one chunk of the summary. `raw` is the signal before it was normalised."""
    summary, good = run.summary.isel(time=chunk), slice(n_good)
    power = scipy.signal.welch(signal[good], FS, nperseg=NFFT)[1]
    assert_allclose(summary.level[good], raw[good].mean(axis=1), 1e-5)
    assert_allclose(chunk_of(summary.trace.values, chunk)[good], raw[good], 1e-5)
    assert_allclose(summary.auto_power[good], power, 1e-3)
    assert_allclose(summary.rms[good], np.sqrt(power.sum(axis=1) * FS / NFFT), 1e-4)
    check_pairs("cross_spectrum", summary.cross_spectrum, signal, names, n_good)


def check_array_run(run, n_chunks):
    """Check the first chunks of a run of the array. The others must be NaN."""
    assert_allclose(run["coherence"].time, (np.arange(4) + 0.5) * CHUNK_SIZE / FS)
    for chunk in range(n_chunks):
        signal = chunk_of(array_samples(), chunk)
        check_summary(run, chunk, signal, signal, ARRAY_CHANNELS, 3)
        for name in ("cross_spectrum", "coherence"):
            assert run[name].sizes["pair"] == 6
            check_pairs(name, run[name][chunk], signal, ARRAY_CHANNELS, 3)
    assert np.isnan(run["coherence"][n_chunks:]).all()


def check_bicoherence(run, signal):
    """Check channel 1204's bicoherence in chunk 2, against the definition in the manual."""
    X = segment_spectra(signal[1:2], NFFT)[0]
    n_bins = X.shape[1]
    expected, sums = np.full((n_bins, n_bins), np.nan), [[] for _ in range(n_bins)]
    for f1 in range(n_bins):
        for f2 in range(n_bins - f1):
            product, third = X[:, f1] * X[:, f2], X[:, f1 + f2]
            norm = np.mean(abs(product) ** 2) * np.mean(abs(third) ** 2)
            expected[f1, f2] = abs(np.mean(product * third.conj())) ** 2 / norm
            if f1 >= f2 > 0:
                sums[f1 + f2].append(expected[f1, f2])
    assert_allclose(run["bicoherence"][2, 0], expected, atol=1e-4)
    found = run["bicoherence_sum"][2, 0].sel(frequency=slice(2 * FS / NFFT, None))
    assert_allclose(found, [np.mean(terms) for terms in sums[2:]], atol=1e-4)


def check_ecei_run(run):
    """Check everything in a complete run of ecei.json."""
    assert (run.status, run.shot, fates(run)) == ("complete", samples.SHOT, ECEI_FATES)
    assert run.ledger[1].bad_channels == {"1403": ["listed"], "1404": ["low signal"]}
    assert run.channels.bad.sum("channel").values.tolist() == [6, 2, 2, 0]
    # Rows lie 19 mm apart, and the fourth column is further in than the third.
    assert_allclose(run.channels.R, [1.835, 1.819] * 3, atol=1e-3)
    assert_allclose(run.channels.z, np.repeat([-0.009, 0.009, 0.028], 2), atol=1e-3)
    assert run.source_attributes["TFcurrent"] == 18
    assert run["coherence"].sizes == {"time": 4, "pair": 21, "frequency": 17}
    assert np.isnan(run["coherence"][[0, 3]]).all()
    for chunk in (1, 2):
        signal = ecei_signal(chunk)
        check_summary(run, chunk, signal, ecei_volts(chunk), ECEI_CHANNELS, N_GOOD)
        for name in ("cross_spectrum", "coherence", "cross_correlation"):
            check_pairs(name, run[name][chunk], signal, ECEI_CHANNELS, N_GOOD)
        skewness = scipy.stats.skew(signal[:N_GOOD], axis=1)
        assert_allclose(run["skewness"][chunk, :N_GOOD], skewness, atol=1e-4)
        power = scipy.signal.welch(signal[:N_GOOD], FS, nperseg=NFFT)[1].mean(axis=0)
        skw = run["skw"][chunk]
        assert_allclose(skw.sum("wavenumber")[1:-1], power[1:-1], 1e-3)
        # The planted wave lags by 0.6 rad from one row to the next.
        wavenumber = skw.sel(frequency=6250).idxmax("wavenumber")
        assert abs(wavenumber - 0.6 / 0.019) < np.diff(skw.wavenumber)[0] / 2

    assert "bicoherence" in run.ledger[0].skipped_analyses
    check_bicoherence(run, ecei_signal(2))
    kept = np.hstack([ecei_signal(1), ecei_signal(2)])[:2, :510]
    assert_allclose(run["signal"], kept, atol=1e-6)
    assert_allclose(run["signal"].time, np.arange(510) / FS, atol=1e-12)
