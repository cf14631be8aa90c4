"""The methods of `delta.Run` that answer from its stored samples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from delta.config.settings import Device
from delta.model.channels import PairRule, Selection
from delta.registry.analyses import PAPER_ANALYSES
from delta.results.arguments import Range, Steps, Windows
from delta.results.snapshot import RunSnapshot
from delta.spectral.builds import Precision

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
        it. Pauses and missing chunks have no samples, so `time` jumps there. A
        decimation keeps the same samples whatever the window.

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

        >>> bandpass = {"kind": "bandpass", "band_hz": [1e4, 13e3]}
        >>> mode = run.signal((0.1, 0.11), preprocess=[bandpass])
        >>> round(mode.std("time").max().item() * 2**0.5, 2)
        0.02
        """
        from delta.results.arguments import validate_windows
        from delta.results.geometry import with_flux_coordinates
        from delta.results.samples.time_series import SignalSeries

        snapshot = self._refresh()
        windows_s = validate_windows(time_s)
        signal = SignalSeries(snapshot, windows_s, channels, preprocess).load()
        return with_flux_coordinates(signal, snapshot, windows_s)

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
        from delta.results.samples.time_series import SpectrogramSeries

        stft = _given(nfft=nfft, overlap=overlap, window=window, detrend=detrend)
        return SpectrogramSeries(self._refresh(), channel, time_s, stft, band_hz, preprocess).load()

    def analyze(
        self,
        time_s: Windows = None,
        nfft: int | None = None,
        *,
        overlap: float | None = None,
        window: str | Sequence[str | float] | None = None,
        detrend: str | None = None,
        analyses: str | Sequence[str] = PAPER_ANALYSES,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        channels: Selection | None = None,
        band_hz: Range = None,
        max_lag_s: float | None = None,
        precision: Precision | None = None,
        threads: int = 1,
        device: Device = "cpu",
        preprocess: Steps = None,
        options: Mapping[str, Any] | None = None,
    ) -> "xr.Dataset":
        """Compute coherence, cross-phase or any other analysis of a time window.

        This is `delta.analyze` of the window's `signal`, so it has the run's normalisation, masks,
        channel names and positions. It always computes from the samples. The segments start at the
        window's first sample, and again after each gap. Those that touch a chunk in which a channel
        was masked are left out for that channel and its pairs.

        Parameters
        ----------
        time_s : (float, float) or array_like, optional
            The window (from, to) in s, which holds the samples with from <= t < to. By default it
            is the whole run. The windows of a list or an (n, 2) array are each normalised by
            themselves, and the means run over the segments of all. A plug-in takes one window with
            no gap.
        nfft : int, optional
            The length of a segment, in samples. Two segments must fit in each window. This and the
            next three default to the run's `stft`.
        overlap : float, optional
            The share of a segment that overlaps the next one.
        window : str or sequence, optional
            The name of a window function, or a name and its parameter, as in ``("tukey", 0.25)``.
        detrend : {"constant", "linear", "none"}, optional
            What is subtracted from each segment: its mean, a fitted line, or nothing.
        analyses : str or sequence of str, optional
            The kinds to compute, by default cross-power, coherence, cross-phase and correlation. A
            function declared with `delta.output` is named "module:function".
        ref, cmp : str, int or list, optional
            The channels to pair, by name or as a range such as "1203-1405". Each of `ref` is paired
            with each of `cmp`, and either defaults to all channels.
        pairs : {"all", "self", "vertical", "horizontal"}, optional
            A rule that chooses the pairs instead. The default is "all", but "self" for the
            bicoherence and "vertical" for ``skw``, which also takes `ref` with a direction.
        channels : str, int or list, optional
            The channels for analyses of single channels, such as ``auto_power``, and those among
            whose neighbours ``skw`` averages. By default all.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        max_lag_s : float, optional
            The largest lag of a correlation to keep, in s. By default half a segment.
        precision : {"single", "double"}, optional
            The precision of the arithmetic and of the results, by default the run's.
        threads : int, default 1
            The number of CPU threads for a short window. A long one is read in blocks, which are
            shared among the free cores in any case.
        device : {"cpu", "gpu"}, default "cpu"
            Where the cross-spectra of a short window are computed. Blocks are computed on the CPU.
        preprocess : list of dict, optional
            Filters and other steps, written as in a config. By default they are the run's, and
            ``[]`` is none.
        options : mapping, optional
            The keyword arguments for a function declared with `delta.output`.

        Returns
        -------
        xarray.Dataset
            One variable for each analysis, as from `delta.analyze`. `R` and `z` are each channel's
            position or each pair's midpoint, in m. If there are both channels and pairs, those of
            the pairs are `pair_R` and `pair_z`. `segments` and `significance` are single numbers,
            but run along `pair` or `channel` if a channel is masked for part of the time.

        Raises
        ------
        InputError
            If the run keeps no samples, if a window has too few for two segments, or if the result
            cannot fit in memory. The bicoherence, the phase locking and plug-ins need all their
            input at once, so they also refuse more than 200 MB of it.

        Warns
        -----
        UserWarning
            If a window lies partly over missing chunks.

        Examples
        --------
        >>> result = run.analyze((0.1, 0.104), nfft=128, ref="1204")
        >>> dict(result["coherence"].sizes), int(result["segments"])
        ({'pair': 192, 'frequency': 65}, 30)
        >>> power = run.analyze([(0.1, 0.11), (0.15, 0.16)], analyses="auto_power", channels="1204")
        >>> power["auto_power"].idxmax("frequency").item()  # the simulated mode at 11.7 kHz
        11718.75
        """
        from delta.results.samples.window_analysis import analyze_windows

        stft = _given(nfft=nfft, overlap=overlap, window=window, detrend=detrend)
        return analyze_windows(
            self._refresh(),
            time_s,
            analyses,
            stft=stft,
            preprocess=preprocess,
            precision=precision,
            threads=threads,
            device=device,
            ref=ref,
            cmp=cmp,
            pairs=pairs,
            channels=channels,
            band_hz=band_hz,
            max_lag_s=max_lag_s,
            options=options or {},
        )


def _given(**arguments: object) -> dict[str, object]:
    """Return the arguments that are not None."""
    return {name: value for name, value in arguments.items() if value is not None}
