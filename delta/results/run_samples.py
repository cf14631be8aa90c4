"""The methods of `delta.Run` that answer from its stored samples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from delta.model.channels import Selection
from delta.results.arguments import Range, Steps, Windows
from delta.results.snapshot import RunSnapshot

if TYPE_CHECKING:
    import xarray as xr


class SampleMethods(ABC):
    """The part of `Run` that reads and analyses the stored samples."""

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    @property
    def has_samples(self) -> bool:
        """Whether the run keeps its samples. Runs of format 1 do not, nor those without `samples`.

        Examples
        --------
        >>> run.has_samples
        True
        """
        return self._refresh().has_samples

    def signal(
        self, time_s: Windows = None, channels: Selection | None = None, *, preprocess: Steps = None
    ) -> "xr.DataArray":
        """Read the normalised and filtered samples of a time window.

        For ECEI the signal is dT/T = (V - offset) / mean(V - offset) - 1. The mean is the window's
        own, unless the run fixed a reference window, so there is no step between chunks. Filters
        see the samples around the window. A channel is NaN in the chunks in which the run masked
        it. Pauses and missing chunks have no samples, so `time` jumps there.

        Parameters
        ----------
        time_s : (float, float) or array_like, optional
            The window (from, to) in s, which holds the samples with from <= t < to. By default it
            is the whole run. The windows of a list or an (n, 2) array are each normalised by
            themselves, and laid end to end.
        channels : str, int or list, optional
            A name such as "1204", a range such as "1203-1405", or a list of these. By default all.
        preprocess : list of dict, optional
            Filters and other steps, written as in a config. By default they are the run's, and
            ``[]`` is none.

        Returns
        -------
        xarray.DataArray
            The signal in double precision, as (channel, time), with `time` in s, and `R` and `z` in
            m if they are known. With several windows, the coordinate `window` numbers them. The
            `attrs` give the `units`, the sample rate `fs` in Hz, and the `time_s` that is covered.

        Raises
        ------
        InputError
            If the run keeps no samples, if a window has none, or if the result cannot fit in
            memory.

        Warns
        -----
        UserWarning
            If a window lies partly over missing chunks.

        Examples
        --------
        >>> signal = run.signal((0.1, 0.101), channels="1201-1208")
        >>> dict(signal.sizes), signal.units
        ({'channel': 8, 'time': 500}, 'dT/T')

        A filter leaves only the simulated mode, whose amplitude is 2 %.

        >>> mode = run.signal((0.1, 0.11), preprocess=[{"kind": "bandpass", "band_hz": [1e4, 13e3]}])
        >>> round(mode.std("time").max().item() * 2**0.5, 2)
        0.02
        """
        from delta.results.time_series import SignalSeries

        return SignalSeries(self._refresh(), time_s, channels, preprocess).load()

    def spectrogram(
        self,
        channel: str | int,
        time_s: Windows = None,
        *,
        nfft: int | None = None,
        overlap: float | None = None,
        window: str | Sequence[str | float] | None = None,
        detrend: str | None = None,
        band_hz: Range = None,
        preprocess: Steps = None,
    ) -> "xr.DataArray":
        """Compute a channel's power spectrum in each segment of a time window.

        The values are abs(X)² of `signal` as a one-sided density, as in `scipy.signal.spectrogram`,
        so their mean over time is the auto-power. The segments start at the window's first sample,
        and again after each gap. One that touches a chunk in which the channel was masked is NaN.

        Parameters
        ----------
        channel : str or int
            The channel's name.
        time_s : (float, float) or array_like, optional
            The window (from, to) in s, which holds the samples with from <= t < to. By default it
            is the whole run. The windows of a list or an (n, 2) array are each normalised by
            themselves, and laid end to end.
        nfft : int, optional
            The length of a segment, in samples. Two segments must fit in each window. This and the
            next three default to the run's `stft`.
        overlap : float, optional
            The share of a segment that overlaps the next one.
        window : str or sequence, optional
            The name of a window function, or a name and its parameter, as in ``("tukey", 0.25)``.
        detrend : {"constant", "linear", "none"}, optional
            What is subtracted from each segment: its mean, a fitted line, or nothing.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        preprocess : list of dict, optional
            Filters and other steps, written as in a config. By default they are the run's, and
            ``[]`` is none.

        Returns
        -------
        xarray.DataArray
            The density in unit²/Hz, as (time, frequency). `time` is each segment's centre in s, and
            `frequency` is in Hz. With several windows, the coordinate `window` numbers them. The
            `attrs` give the `units`, and the `time_s`, `band_hz` and `nfft` that were used.

        Raises
        ------
        InputError
            If the run keeps no samples, if a window has too few for two segments, or if the result
            cannot fit in memory.

        Warns
        -----
        UserWarning
            If a window lies partly over missing chunks, or the channel is masked throughout.

        Examples
        --------
        >>> power = run.spectrogram("1204", (0.1, 0.2), nfft=128)
        >>> dict(power.sizes), power.units
        ({'time': 780, 'frequency': 65}, '(dT/T)^2/Hz')
        >>> power.mean("time").idxmax("frequency").item()  # the simulated mode at 11.7 kHz
        11718.75
        """
        from delta.results.time_series import SpectrogramSeries

        stft = _given(nfft=nfft, overlap=overlap, window=window, detrend=detrend)
        return SpectrogramSeries(self._refresh(), channel, time_s, stft, band_hz, preprocess).load()


def _given(**arguments: object) -> dict[str, object]:
    """Return the arguments that are not None."""
    return {name: value for name, value in arguments.items() if value is not None}
