"""Finds on which surface each of a run's modes lies, and its numbers m and n."""

from contextlib import suppress
from math import isnan

import numpy as np
from msgspec.structs import replace

from delta.errors import InputError
from delta.physics.modes import Mode, ModeList
from delta.results.geometry import Geometry
from delta.results.mode_numbers import fit_m, fit_n, measure_pattern
from delta.results.samples.question import Question
from delta.results.snapshot import RunSnapshot

# Only this many of the strongest modes are fitted. The others lie where they are strongest.
N_FITTED_MODES = 8
# A mode is measured for at most this long, and while its frequency stays within this share.
MAX_WINDOW_S = 0.04
MAX_DRIFT = 0.1
PERIODS_PER_SEGMENT = 16
MIN_SEGMENTS = 12
MIN_NFFT = 16
BAND_MARGIN_BINS = 1.5


def question_about(mode: Mode, snapshot: RunSnapshot) -> Question:
    """Return the time, band and STFT in which a mode is strong and steady."""
    time, frequency, amplitude = map(
        np.array, (mode.track.time, mode.track.frequency, mode.track.amplitude)
    )
    # A mode that locks grows as it slows, and its pattern is best seen before that.
    is_typical = abs(frequency - mode.frequency) <= max(
        MAX_DRIFT * mode.frequency, abs(frequency - mode.frequency).min()
    )
    best = int(np.where(is_typical, amplitude, -1).argmax())
    drifted = time[abs(frequency - frequency[best]) > MAX_DRIFT * frequency[best]]
    from_s = drifted[drifted < time[best]].max(initial=max(mode.start, time[best] - MAX_WINDOW_S))
    to_s = drifted[drifted > time[best]].min(initial=min(mode.end, from_s + MAX_WINDOW_S))
    within = np.append(frequency[(from_s <= time) & (time <= to_s)], frequency[best])

    fs, nfft = _resolution(snapshot, frequency[best], to_s - from_s)
    margin_hz = BAND_MARGIN_BINS * fs / nfft
    band_hz = max(within.min() - margin_hz, 0), within.max() + margin_hz
    stft = {"nfft": nfft} if snapshot.has_samples else None
    return Question.of(snapshot, (from_s, to_s), band_hz, stft)


def with_surface(mode: Mode, snapshot: RunSnapshot, *, should_fit: bool) -> Mode:
    """Return a mode with the surface that it lies on, and with its m if `should_fit`."""
    geometry = Geometry.of(snapshot, [(mode.start, mode.end)])
    if geometry is None or mode.label == "pickup":
        return mode
    channels = snapshot.channels
    psi_n = float(geometry.channels.psi_n[channels.index(mode.channel)])
    numbers = {}
    if should_fit:
        with suppress(InputError):  # It is too short, or the run has no spectra that show it.
            question = question_about(mode, snapshot)
            geometry = Geometry(snapshot, geometry.equilibrium, question.windows_s)
            fit = fit_m(measure_pattern(question, channels.index(mode.clearest)), geometry)
            psi_n = psi_n if isnan(fit.psi_n) else fit.psi_n
            numbers = {"m": fit.m, "m_error": fit.m_error, "inversion_R": fit.inversion_R}
    numbers |= {"psi_n": psi_n, "q": float(geometry.surfaces.q(psi_n)) if psi_n <= 1 else np.nan}
    return replace(mode, **{name: value for name, value in numbers.items() if not isnan(value)})


def with_toroidal_numbers(found: ModeList, snapshot: RunSnapshot, coils: RunSnapshot) -> ModeList:
    """Return a run's modes with the n that a run of coils gives for each of the strongest."""
    modes = list(found.modes)
    fitted = [number for number, mode in enumerate(modes) if mode.label != "pickup"]
    for number in fitted[:N_FITTED_MODES]:
        with suppress(InputError):  # It is too short, or the run has no spectra that show it.
            question = question_about(modes[number], snapshot)
            frequency_hz = float(np.mean(question.band_hz or modes[number].frequency))
            n = toroidal_number(question, frequency_hz, coils)
            modes[number] = replace(modes[number], n=n)
    return replace(found, modes=modes)


def toroidal_number(question: Question, frequency_hz: float, coils: RunSnapshot) -> int | None:
    """Return the n that coils give in the windows of another run's question, at a frequency."""
    windows_s = question.windows_s or [question.snapshot.timebase.extent_s]
    fs, nfft = _resolution(coils, frequency_hz, float(np.diff(windows_s).min()))
    margin_hz = max(fs / nfft, MAX_DRIFT * frequency_hz)
    band_hz = max(frequency_hz - margin_hz, 0), frequency_hz + margin_hz
    with suppress(InputError):  # The coils lack that time or that frequency.
        theirs = Question.of(
            coils, windows_s, band_hz, {"nfft": nfft} if coils.has_samples else None
        )
        fit = fit_n(measure_pattern(theirs), theirs)
        return None if isnan(fit.n) else round(fit.n)
    return None


def _resolution(snapshot: RunSnapshot, frequency_hz: float, length_s: float) -> tuple[float, int]:
    """Return a run's rate in Hz, and the nfft that suits a mode in a window of some length."""
    fs = snapshot.timebase.fs / snapshot.record.segmenting.decimation
    if not snapshot.has_samples:
        return fs, snapshot.settings.stft.nfft
    longest = min(PERIODS_PER_SEGMENT / max(frequency_hz, 1), 2 * length_s / MIN_SEGMENTS) * fs
    return fs, max(2 ** int(np.log2(max(longest, 1))), MIN_NFFT)
