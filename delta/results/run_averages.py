"""The methods of `delta.Run` that average spectra over time: `average`, the maps and `images`."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, TypeVar, cast

from delta.model.channels import PairRule, Selection
from delta.results.arguments import Range, Steps, StftChanges, Windows, validate_selection
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user

if TYPE_CHECKING:
    import xarray as xr

    from delta.results.samples.question import Question

Map = TypeVar("Map", "xr.DataArray", "xr.Dataset")


class AverageMethods(ABC):
    """The part of `Run` that averages spectra over time windows."""

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    def average(
        self,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        ref: "Selection | xr.DataArray | None" = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        analysis: str | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Average the spectra of pairs over time, and derive coherence, phase and correlation.

        The cross-spectrum S = X conj(Y) and the auto-powers Sxx and Syy are averaged first, with
        the numbers of segments as weights. The rest is derived from these means, because a mean
        of coherences or of phases is biased.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        ref, cmp : str, int or list, optional
            Each channel in `ref` is paired with each in `cmp`. Give a name such as "1204", a range
            such as "1203-1405", or a list of these. Each defaults to all channels. `ref` may also
            be a signal along time, as for `images`.
        pairs : {"all", "vertical", "horizontal", "self"}, optional
            A rule for pairs, as in a config. With no `ref`, `cmp` or `pairs`, the pairs of the
            stored cross-spectra are taken, or else the vertical neighbours.
        analysis : str, optional
            The stored cross-spectra to read for whole chunks: the name of a `cross_spectrum`, that
            of a `cross_power` that has a `cross_phase`, or "summary". With "samples", everything is
            computed from the samples. By default Delta reads what holds the answer, and computes
            the rest.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.Dataset
            These variables, on (pair, frequency) except for the correlation:

            - `cross_spectrum` S, `cross_power` abs(S), `ref_power` Sxx and `cmp_power` Syy, as
              one-sided densities in unit²/Hz.
            - `coherence`, abs(S) / sqrt(Sxx Syy). It is not squared.
            - `cross_phase` in rad, which is positive where `cmp` lags `ref`, and `phase_error`,
              which covers the truth 68 % of the time. The error is NaN in a bin that the filters
              removed, or that holds only leakage.
            - `cross_correlation` of the signals' parts within the band, on (pair, lag), in unit².
              It peaks at a negative lag if `cmp` lags `ref`. If the band has no usable bin, it is
              NaN, and the pair's coordinate `reason` says why.

            Each pair has the coordinates `ref` and `cmp`, its midpoint `R` and `z` in m, its number
            of `segments`, and `significance`: the coherence that unrelated signals stay below 95 %
            of the time. It allows for segments and windows that overlap.

            The `attrs` give the `time_s` and `band_hz` that were covered, `n_windows`, the settings
            of the STFT, `preprocess`, and the `source`: "samples", the name of what was read, or
            both as "NAME+samples".

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, or if the answer needs samples and the run has none.

        Examples
        --------
        >>> mean = run.average((0.1, 0.2), ref="1204", cmp="1304")
        >>> at_mode = mean.sel(frequency=11.7e3, method="nearest")
        >>> round(at_mode.coherence.item(), 2), round(at_mode.significance.item(), 2)
        (1.0, 0.13)
        >>> mean.segments.item()  # five chunks of 38
        190

        Average three windows of 1 ms, with shorter segments:

        >>> windows = [(t, t + 1e-3) for t in (0.1013, 0.15, 0.2195)]
        >>> mean = run.average(windows, ref="0704", cmp="0904", stft={"nfft": 128})
        >>> mean.segments.item(), mean.attrs["source"]
        (18, 'samples')
        """
        from delta.results.averages.averaging import average_selection
        from delta.results.geometry import with_flux_coordinates
        from delta.results.samples.question import Question
        from delta.results.samples.reference_signal import is_signal

        signal: Any = ref if is_signal(ref) else None
        names = ref if signal is None else None
        selection = validate_selection(None, None, ref=names, cmp=cmp, pairs=pairs)
        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess, analysis)
        if signal is not None:
            question = question.against(signal)
        ref_unit = question.reference.unit if question.reference else None
        average = average_selection(question, selection)
        result = average.to_dataset(question.snapshot.signal_unit, ref_unit)
        return with_flux_coordinates(result, question.snapshot, question.windows_s)

    def power_map(
        self,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.DataArray":
        """Map each channel's mean power in a frequency band.

        The power is the auto-power summed over the band, times the width of a bin. A sine of
        amplitude a gives a²/2.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.DataArray
            The power on (row, column), in the square of the preprocessed signal's unit. The
            coordinates are the `channel` names, and `R` and `z` in m.
            `bad` marks the cells with a channel that is bad at any time in the window, and `reason`
            says why that is so, or why a cell is NaN.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, or if the answer needs samples and the run has none.

        Examples
        --------
        Find the centre of the simulated burst at 140 kHz:

        >>> power = run.power_map((0.21, 0.24), (135e3, 145e3))
        >>> power.isel(power.argmax(...)).channel.item()
        '1806'
        """
        from delta.results.averages.auto_power import read_power_map
        from delta.results.samples.question import Question

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess)
        return _as_map(read_power_map(question), question)

    def coherence_map(
        self,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        analysis: str | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.DataArray":
        """Map the coherence of vertical neighbours, summed over the bins where it is significant.

        The coherence is not squared, and a bin counts if it exceeds the 95 % level of unrelated
        signals, passed the filters and stands above leakage. The sum grows with the number of bins,
        so compare only maps of one band and `nfft`.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read for whole chunks: the name of a `cross_spectrum`, that
            of a `cross_power` that has a `cross_phase`, or "summary". With "samples", everything is
            computed from the samples. By default Delta reads what holds the answer, and computes
            the rest.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.DataArray
            The dimensionless sum on (row, column). The coordinates are the lower channel `ref`, the
            upper channel `cmp`, their midpoint `R` and `z` in m, and the 95 % level `significance`.
            `bad` marks the cells with a channel that is bad at any time in the window, and `reason`
            says why that is so, or why a cell is NaN.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, if the answer needs samples and the run has none, or if the run has no vertical
            neighbours.

        Examples
        --------
        The simulated turbulence is coherent, and the noise above 200 kHz is not:

        >>> turbulence = run.coherence_map((0.1, 0.2), (25e3, 70e3))
        >>> noise = run.coherence_map((0.1, 0.2), (200e3, 245e3))
        >>> turbulence.shape, bool(turbulence.median() > 10 * noise.median())
        ((23, 8), True)
        """
        from delta.physics.maps import coherence_map
        from delta.results.averages.averaging import average_neighbours
        from delta.results.samples.question import Question

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess, analysis)
        return _as_map(coherence_map(average_neighbours(question)), question)

    def velocity_map(
        self,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        analysis: str | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Map the velocity at which fluctuations travel between vertical neighbours.

        A straight line is fitted to each pair's phase against frequency, over its broadest
        coherent feature and without the modes. Its slope is 2 pi times the delay, and the velocity
        is the pair's distance over that delay. It is that of the pattern in the laboratory's frame.

        Parameters
        ----------
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read for whole chunks: the name of a `cross_spectrum`, that
            of a `cross_power` that has a `cross_phase`, or "summary". With "samples", everything is
            computed from the samples. By default Delta reads what holds the answer, and computes
            the rest.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.Dataset
            The `velocity` and its standard deviation `velocity_error`, in m/s on (row, column). The
            velocity is positive upwards, or outwards if the neighbours lie along R. It is NaN if
            too few bins are coherent, as for a single line, or if the delay is within four
            standard deviations of zero. Even then `delay` and `delay_error`, in s, bound the speed.
            The coordinates are the channels `ref` and `cmp`, and their midpoint `R` and `z` in m.
            `bad` marks the cells with a channel that is bad at any time in the window, and `reason`
            says why that is so, or why a cell is NaN.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, if the answer needs samples and the run has none, or if the run has no vertical
            neighbours with known positions.

        Examples
        --------
        The simulated turbulence moves upwards at 5 km/s:

        >>> velocity = run.velocity_map((0.1, 0.2), (25e3, 70e3)).velocity
        >>> round(velocity.median().item(), -2)
        5000.0
        """
        from delta.physics.maps import velocity_map
        from delta.results.averages.averaging import average_neighbours
        from delta.results.samples.question import Question

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess, analysis)
        neighbours = average_neighbours(question, for_delays=True)
        return _as_map(velocity_map(neighbours), question)

    def images(
        self,
        ref: "str | int | xr.DataArray",
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        analysis: str | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Map every channel's coherence, phase and correlation against one reference channel.

        The spectra are summed over the band first. If the phase turns across the band, as that of
        flowing turbulence does, `coherence` is too low. A warning then says so, and
        `broadband_coherence` is the measure to use.

        Parameters
        ----------
        ref : str, int or xarray.DataArray
            The name of the reference channel, or any signal along time in s, such as the `signal`
            of a coil in another run. That may have any rate. It is resampled at this run's times
            without aliasing or a delay, and does not pass this run's filters.
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read for whole chunks: the name of a `cross_spectrum`, that
            of a `cross_power` that has a `cross_phase`, or "summary". With "samples", everything is
            computed from the samples. By default Delta reads what holds the answer, and computes
            the rest.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.Dataset
            These variables, on (row, column) except for the correlation:

            - `coherence` of the whole band. It is not squared.
            - `broadband_coherence`, the RMS of the bins' own coherences, weighted by power and
              without the noise floor. Its 95 % level is the coordinate `broadband_significance`.
            - `cross_phase` in rad, and its standard deviation `phase_error`. The phase is positive
              where a channel lags `ref`, so a wave travels towards rising phase.
            - `correlation_coefficient` within the band, on (lag, row, column) with the lag in s. A
              channel that lags `ref` peaks at a negative lag.

            The coordinates are the `channel` names, `R` and `z` in m, and the coherence's 95 %
            level `significance`. If the spectra are read from an `analysis` that you name, or from
            a run without samples, a channel that was not paired with `ref` is NaN.
            `bad` marks the cells with a channel that is bad at any time in the window, and `reason`
            says why that is so, or why a cell is NaN.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, or if the answer needs samples and the run has none.

        Examples
        --------
        The phase of the simulated mode rises by 9 rad/m along the reference channel's column:

        >>> column = run.images("1204", (0.1, 0.2), (11e3, 12.5e3)).isel(column=3)
        >>> slope, _ = np.polyfit(column.z, column.cross_phase, 1)
        >>> round(slope)
        9
        """
        from delta.physics.maps import images
        from delta.results.averages.averaging import average_against
        from delta.results.samples.question import Question
        from delta.results.samples.reference_signal import is_signal

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess, analysis)
        if is_signal(ref):
            question = question.against(cast("xr.DataArray", ref))
        result = images(average_against(question, ref))
        if result.phase_turns_in:
            warn_user(
                f"the phase turns across this band in {result.phase_turns_in} channels, so their "
                "coherence is too low: use broadband_coherence, or narrow band_hz"
            )
        return _as_map(result, question)

    def correlation_length(
        self,
        ref: str | int,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        analysis: str | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Measure how far broadband fluctuations stay coherent, along a channel's column and row.

        The length is the distance at which the coherence has fallen to 1/e of its value at zero
        distance. That value is fitted too, so instrument noise does not shorten the length. Modes,
        pick-up and short bursts are left out.

        Parameters
        ----------
        ref : str or int
            The name of the reference channel.
        time_s : (float, float) or list of them, optional
            The time window (from, to) in s, which holds the samples with from <= t < to. By default
            it is the whole run. The windows of a list or an (n, 2) array are averaged together. A
            run without samples takes whole chunks, and warns if they differ from the window.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read for whole chunks: the name of a `cross_spectrum`, that
            of a `cross_power` that has a `cross_phase`, or "summary". With "samples", everything is
            computed from the samples. By default Delta reads what holds the answer, and computes
            the rest.
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``.
        preprocess : list of dict, optional
            The filters and other steps, written as in a config. They replace the run's, so ``[]``
            means none.

        Returns
        -------
        xarray.Dataset
            The lengths `vertical` and `horizontal`, and their standard deviations `vertical_error`
            and `horizontal_error`, in m. If one is NaN, `vertical_reason` or `horizontal_reason`
            says why. A length that is shorter than the channels' spacing, or longer than the view,
            has its upper or lower limit in `vertical_bound` or `horizontal_bound`.

        Raises
        ------
        InputError
            If a window has no stored samples or is too short for two segments, if the band is
            empty, if the answer needs samples and the run has none, or if the channels have no
            positions.

        Examples
        --------
        The simulated eddies never decay, and each column has its own:

        >>> found = run.correlation_length("1204", (0.1, 0.2), (25e3, 70e3))
        >>> found.vertical_reason.item()
        'it is longer than the view, or all channels pick up one signal'
        >>> found.horizontal_reason.item(), round(found.horizontal_bound.item(), 2)
        ('it is shorter than the spacing of the channels can resolve', 0.02)
        """
        from delta.physics.correlation_length import correlation_lengths
        from delta.results.averages.averaging import average_against
        from delta.results.averages.map_flags import with_bad_reference
        from delta.results.samples.question import Question

        question = Question.of(self._refresh(), time_s, band_hz, stft, preprocess, analysis)
        lengths = correlation_lengths(average_against(question, ref, for_lengths=True))
        return with_bad_reference(lengths, question)


def _as_map(result: Map, question: "Question") -> Map:
    """Return a map with its bad channels, and with flux coordinates if there is an equilibrium."""
    from delta.results.averages.map_flags import with_bad_channels
    from delta.results.geometry import with_flux_coordinates

    flagged = with_bad_channels(result, question)
    return with_flux_coordinates(flagged, question.snapshot, question.windows_s)
