"""Open a stored run, and give access to its results: `delta.open_run` and `delta.Run`.

The methods import xarray only when they are called, so that listing runs stays quick.
"""

import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from delta.config.analyses import AnalysisSettings
from delta.errors import InputError, StoreError, suggest
from delta.model.channels import PairRule, Selection
from delta.results.arguments import validate_arguments
from delta.results.snapshot import RunSnapshot
from delta.storage import Store, is_run_folder, store_at
from delta.storage.ledger import Entry, Fate, count_fates, format_counts
from delta.storage.record import Status

if TYPE_CHECKING:
    import xarray as xr

# A range (from, to) of times or of frequencies. None means all.
Window = tuple[float, float] | None


class Run:
    """The stored results of one shot. Get one from `delta.open_run`.

    ``run[name]`` gives the result of an analysis, and iterating gives the analyses' names. The
    properties and methods read the ledger again each time, so they follow a run in progress.

    The averages and maps leave out chunks that are missing or skipped, and chunks in which a
    channel was masked as bad. A value is NaN if no chunk is left. Their `attrs` give the `time_s`
    and `band_hz` that were used.

    Attributes
    ----------
    id : str
        The run's name in its store.
    shot : int or None
        The shot number, if it is known.
    started : datetime.datetime
        When the processor began the run, in UTC.
    analyses : list of str
        The names of the analyses.
    config : dict
        The run's settings, with the defaults filled in.
    source_attributes : dict
        What the source tells of the recording, such as the attributes of a KSTAR file.
    software : dict
        The versions of Delta and of its libraries.
    placement : dict
        The CPUs that each role was bound to, for the roles that were placed.
    format_version : int
        The version of the stored format.

    Examples
    --------
    >>> run = delta.open_run("runs", "example")
    >>> run.id, run.shot, run.status
    ('example', 22289, 'complete')
    >>> list(run)
    ['cross_power', 'coherence', 'cross_phase', 'cross_correlation']
    >>> run.config["stft"]["nfft"]
    512
    """

    def __init__(self, store: Store, run_id: str) -> None:
        record = store.record(run_id)
        self._snapshot = RunSnapshot(store, run_id, record, {})
        self.id = run_id
        self.shot: int | None = record.header.shot
        self.started = datetime.fromtimestamp(record.started, UTC)
        self.format_version: int = record.version
        self.config: dict[str, Any] = record.config
        self.source_attributes: dict[str, Any] = record.header.attributes
        self.software: dict[str, str] = record.software
        self.placement: dict[str, dict[str, list[str]]] = record.header.placement
        self.analyses: list[str] = [output.name for output in record.outputs]

    @property
    def status(self) -> Status:
        """The run's present status: "running", "complete", "incomplete" or "failed".

        A run is incomplete if it stopped early, if chunks did not come, or if its processor was
        killed. It has failed if a chunk or the store failed. Skipped chunks leave it complete.

        Examples
        --------
        >>> run.status
        'complete'
        """
        return self._snapshot.read_state().status

    @property
    def reason(self) -> str | None:
        """Why the run is incomplete or has failed, and otherwise None.

        Examples
        --------
        >>> print(run.reason)
        None
        """
        return self._snapshot.read_state().reason

    @property
    def ledger(self) -> list[Entry]:
        """A list of what happened to each chunk of the shot, in the order of the chunks.

        An entry has the chunk's `fate` and the `reason` for it, its `bad_channels`, and the
        `timings` of its processing. A chunk that has not been processed has the fate "missing".

        Examples
        --------
        >>> entry = run.ledger[3]
        >>> entry.chunk, entry.fate, sorted(entry.bad_channels)
        (3, 'stored', ['0305', '1708', '2102'])
        """
        # The state is read first, so that a run that reads as ended has all its entries.
        state = self._snapshot.read_state()
        return self._refresh().ledger(state)

    @property
    def counts(self) -> dict[Fate, int]:
        """The numbers of chunks that are stored, skipped, failed and missing.

        Examples
        --------
        >>> run.counts
        {'stored': 14, 'skipped': 0, 'failed': 0, 'missing': 0}
        """
        snapshot = self._refresh()
        return count_fates(snapshot.entries.values(), snapshot.record.n_chunks)

    @property
    def channels(self) -> "xr.Dataset":
        """A Dataset of the channels' positions, and of the chunks in which each channel was bad.

        `bad` and its `reason` are (time, channel). The coordinates are the `channel` names, `R` and
        `z` in m (NaN if they are unknown), and each chunk's centre `time` in s.

        Examples
        --------
        >>> is_bad = run.channels.bad.sel(time=0.1, method="nearest")
        >>> is_bad.channel[is_bad].values.tolist()
        ['0305', '1708', '2102']
        """
        from delta.results.summary import channels_dataset

        return channels_dataset(self._refresh())

    @property
    def summary(self) -> "xr.Dataset":
        """A lazy Dataset of the levels and spectra that every run keeps, whatever its analyses.

        - `level` (time, channel) is each chunk's mean before preprocessing. For ECEI it is in V
          above the offset.
        - `trace` (channel, trace_time) is the same, as means of short blocks.
        - `rms` (time, channel) is that of the preprocessed signal.
        - `auto_power` (time, channel, frequency) is a one-sided density, in unit²/Hz.
        - `cross_spectrum` (time, pair, frequency) is that of each channel with the one above it, in
          unit²/Hz. It is absent if there are no such pairs.
        - `bad` and `reason` are as in `channels`.

        Times are in s, and frequencies in Hz. The attribute `nfft` is the run's, or a lower one if
        the summary would otherwise take more than 1 MB a chunk.

        Examples
        --------
        >>> power = run.summary.auto_power.sel(channel="1204", time=slice(0, None)).mean("time")
        >>> power.idxmax("frequency").item()  # the bin of the simulated mode at 11.7 kHz
        11718.75
        """
        from delta.results.summary import summary_dataset

        return summary_dataset(self._refresh().with_arrays())

    def __getitem__(self, analysis: str) -> "xr.DataArray":
        """Return the result of an analysis, as an array that reads only what is selected.

        For a pair with the Fourier transforms X of `ref` and Y of `cmp`, the `cross_spectrum` S is
        the mean of X conj(Y) over a chunk's segments, as a one-sided density. The `cross_power` is
        abs(S). The `coherence` is abs(S) / sqrt(Sxx Syy), which is not squared. The `cross_phase`
        is the angle of S, and is positive where `cmp` lags `ref`. The `cross_correlation` then
        peaks at a negative lag.

        Parameters
        ----------
        analysis : str
            One of the names in `analyses`.

        Returns
        -------
        xarray.DataArray
            The values, with dimensions such as (time, pair, frequency) and their unit in
            ``attrs["units"]``. `time` is each chunk's centre in s, `frequency` is in Hz, and `lag`
            is in s. `ref` and `cmp` name the channels of each pair. The values are NaN for a chunk
            that is not stored or that skipped the analysis, and for a channel masked as bad.

        Raises
        ------
        InputError
            If the run has no such analysis, or if its store keeps no results.

        Examples
        --------
        >>> coherence = run["coherence"]
        >>> dict(coherence.sizes)
        {'time': 14, 'pair': 192, 'frequency': 257}
        >>> coherence.sel(time=slice(0.1, 0.2), frequency=slice(10e3, 13e3)).load().shape
        (5, 192, 3)
        """
        from delta.results.lazy import lazy_result

        output = self._snapshot.output(analysis)
        return lazy_result(self._refresh().with_arrays(), output)

    def pair(self, analysis: str, ref: str | int, cmp: str | int) -> "xr.DataArray":
        """Read the result of one pair of channels, whichever order the pair was stored in.

        If it was stored in the other order, a cross-spectrum is conjugated, a phase changes its
        sign, and a correlation is reversed in lag.

        Parameters
        ----------
        analysis : str
            The name of an analysis of pairs.
        ref, cmp : str or int
            The names of the two channels. A phase is positive where `cmp` lags `ref`.

        Returns
        -------
        xarray.DataArray
            The values in memory, as (time, frequency) or (time, lag), in the analysis's unit.

        Raises
        ------
        InputError
            If the analysis lacks the pair. A bicoherence, and the result of a plug-in, can be read
            only in the order that was stored.

        Examples
        --------
        The simulated mode travels upwards, so it reaches channel 1304 after channel 1204.

        >>> at_mode = {"time": 0.11, "frequency": 11.7e3, "method": "nearest"}
        >>> round(run.pair("cross_phase", "1204", "1304").sel(**at_mode).item(), 1)
        0.2
        >>> round(run.pair("cross_phase", "1304", "1204").sel(**at_mode).item(), 1)
        -0.2
        """
        output = self._snapshot.output(analysis)
        channels = self._snapshot.channels
        if output.over != "pair":
            selector = ".sel(channel=...)" if output.over else ""
            raise InputError(f"{analysis} has no pairs: use run[{analysis!r}]{selector}")
        ref_index = channels.index(ref)
        cmp_index = channels.index(cmp)
        refs, cmps = output.members()
        rows = np.flatnonzero((refs == ref_index) & (cmps == cmp_index))
        if len(rows):
            return self[analysis].isel(pair=rows[0]).load()
        swapped_rows = np.flatnonzero((refs == cmp_index) & (cmps == ref_index))
        if not len(swapped_rows):
            raise InputError(
                f"{analysis} was not run on the pair {ref}, {cmp}: "
                f"see run[{analysis!r}].ref and .cmp for its pairs"
            )
        if output.swap == "unknown":
            raise InputError(f"{analysis} has only the other order, {cmp}, {ref}: ask for that")
        stored = self[analysis].isel(pair=swapped_rows[0]).load()
        swapped = stored.copy(data=output.swapped(stored.to_numpy()))
        return swapped.assign_coords(ref=channels.names[ref_index], cmp=channels.names[cmp_index])

    def average(
        self,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        analysis: str | None = None,
    ) -> "xr.Dataset":
        """Average the spectra of pairs over time, and derive coherence, phase and correlation.

        The cross-spectrum S = X conj(Y) and the auto-powers Sxx and Syy are averaged first, with
        each chunk's number of segments as its weight. The rest is derived from these means, because
        a mean of coherences or of phases is biased.

        Parameters
        ----------
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        ref, cmp : str, int or list, optional
            Each channel in `ref` is paired with each in `cmp`. Give a name such as "1204", a range
            such as "1203-1405", or a list of these. Each defaults to all channels.
        pairs : {"all", "vertical", "horizontal", "self"}, optional
            A rule for pairs, as in a config. With no `ref`, `cmp` or `pairs`, the stored pairs are
            taken.
        analysis : str, optional
            The stored cross-spectra to read: the name of a `cross_spectrum`, that of a
            `cross_power` that has a `cross_phase`, or "summary". By default Delta takes the one
            with most of the pairs, and then one with the whole band.

        Returns
        -------
        xarray.Dataset
            These variables, on (pair, frequency) except for the correlation:

            - `cross_spectrum` S, `cross_power` abs(S), `ref_power` Sxx and `cmp_power` Syy, as
              one-sided densities in unit²/Hz.
            - `coherence`, abs(S) / sqrt(Sxx Syy). It is not squared.
            - `cross_phase` in rad, which is positive where `cmp` lags `ref`, and `phase_error`, its
              standard deviation.
            - `cross_correlation` of the signals' parts within the band, on (pair, lag), in unit².
              It peaks at a negative lag if `cmp` lags `ref`.

            Each pair has the coordinates `ref` and `cmp`, its midpoint `R` and `z` in m, its number
            of `segments`, and `significance`: the coherence that unrelated signals stay below 95 %
            of the time. ``attrs["source"]`` names the analysis that was read.

        Raises
        ------
        InputError
            If the window or the band is empty, or the run has no cross-spectra of the pairs.

        Examples
        --------
        >>> mean = run.average((0.1, 0.2), ref="1204", cmp="1304")
        >>> at_mode = mean.sel(frequency=11.7e3, method="nearest")
        >>> round(at_mode.coherence.item(), 2), round(at_mode.significance.item(), 2)
        (1.0, 0.13)
        >>> mean.segments.item()  # five chunks of 38
        190
        """
        from delta.results.averaging import average_selection

        selection = _validate_selection(time_s, band_hz, ref=ref, cmp=cmp, pairs=pairs)
        snapshot = self._refresh().with_arrays()
        return average_selection(snapshot, selection, analysis).to_dataset(snapshot.signal_unit)

    def power_map(self, time_s: Window = None, band_hz: Window = None) -> "xr.DataArray":
        """Map each channel's mean power in a frequency band.

        The power is the summary's auto-power summed over the band, times the width of a bin. A sine
        of amplitude a gives a²/2.

        Parameters
        ----------
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.

        Returns
        -------
        xarray.DataArray
            The power on (row, column), in the square of the preprocessed signal's unit. The
            coordinates are the `channel` names, and `R` and `z` in m.

        Examples
        --------
        Find the centre of the simulated burst at 140 kHz:

        >>> power = run.power_map((0.21, 0.24), (135e3, 145e3))
        >>> power.isel(power.argmax(...)).channel.item()
        '1806'
        """
        from delta.results.auto_power import read_power_map

        windows = _validate_windows(time_s, band_hz)
        return read_power_map(self._refresh().with_arrays(), *windows)

    def coherence_map(
        self, time_s: Window = None, band_hz: Window = None, *, analysis: str | None = None
    ) -> "xr.DataArray":
        """Map the coherence of vertical neighbours, summed over the bins where it is significant.

        The coherence is not squared, and a bin counts if it exceeds the 95 % level of unrelated
        signals. The sum grows with the number of bins, so compare only maps of one band and `nfft`.

        Parameters
        ----------
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read: the name of a `cross_spectrum`, that of a
            `cross_power` that has a `cross_phase`, or "summary". By default Delta takes the one
            with most of the pairs, and then one with the whole band.

        Returns
        -------
        xarray.DataArray
            The dimensionless sum on (row, column). The coordinates are the lower channel `ref`, the
            upper channel `cmp`, their midpoint `R` and `z` in m, and the 95 % level `significance`.

        Raises
        ------
        InputError
            If the window or the band is empty, or the run has no vertical neighbours.

        Examples
        --------
        The simulated turbulence is coherent, and the noise above 200 kHz is not:

        >>> turbulence = run.coherence_map((0.1, 0.2), (25e3, 70e3))
        >>> noise = run.coherence_map((0.1, 0.2), (200e3, 245e3))
        >>> turbulence.shape, bool(turbulence.median() > 10 * noise.median())
        ((23, 8), True)
        """
        from delta.physics.maps import coherence_map
        from delta.results.averaging import average_neighbours

        windows = _validate_windows(time_s, band_hz)
        return coherence_map(average_neighbours(self._refresh().with_arrays(), *windows, analysis))

    def velocity_map(
        self, time_s: Window = None, band_hz: Window = None, *, analysis: str | None = None
    ) -> "xr.Dataset":
        """Map the velocity at which fluctuations travel between vertical neighbours.

        A straight line is fitted to each pair's phase against frequency, over the coherent bins.
        Its slope is 2 pi times the delay, and the velocity is the pair's distance over that delay.
        It is the velocity of the pattern in the laboratory's frame.

        Parameters
        ----------
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read: the name of a `cross_spectrum`, that of a
            `cross_power` that has a `cross_phase`, or "summary". By default Delta takes the one
            with most of the pairs, and then one with the whole band.

        Returns
        -------
        xarray.Dataset
            The `velocity` and its standard deviation `velocity_error`, in m/s on (row, column). The
            velocity is positive upwards, or outwards if the neighbours lie along R. It is NaN if
            too few bins are coherent, as for a single line, or if the delay is within three
            standard deviations of zero. The coordinates are the channels `ref` and `cmp`, and their
            midpoint `R` and `z` in m.

        Raises
        ------
        InputError
            If the window or the band is empty, or the run has no vertical neighbours with known
            positions.

        Examples
        --------
        The simulated turbulence moves upwards at 5 km/s:

        >>> velocity = run.velocity_map((0.1, 0.2), (25e3, 70e3)).velocity
        >>> round(velocity.median().item(), -2)
        5000.0
        """
        from delta.physics.maps import velocity_map
        from delta.results.averaging import average_neighbours

        windows = _validate_windows(time_s, band_hz)
        return velocity_map(average_neighbours(self._refresh().with_arrays(), *windows, analysis))

    def images(
        self,
        ref: str | int,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        analysis: str | None = None,
    ) -> "xr.Dataset":
        """Map every channel's coherence, phase and correlation against one reference channel.

        The spectra are summed over the band first. So the band must be narrow enough for the phase
        to stay about the same across it.

        Parameters
        ----------
        ref : str or int
            The name of the reference channel.
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        analysis : str, optional
            The stored cross-spectra to read: the name of a `cross_spectrum`, that of a
            `cross_power` that has a `cross_phase`, or "summary". By default Delta takes the one
            with most of the pairs, and then one with the whole band.

        Returns
        -------
        xarray.Dataset
            These variables, on (row, column) except for the correlation:

            - `coherence` of the whole band. It is not squared.
            - `cross_phase` in rad, and its standard deviation `phase_error`. The phase is positive
              where a channel lags `ref`, so a wave travels towards rising phase.
            - `correlation_coefficient` within the band, on (lag, row, column) with the lag in s. A
              channel that lags `ref` peaks at a negative lag.

            The coordinates are the `channel` names, `R` and `z` in m, and the coherence's 95 %
            level `significance`. A channel that was not paired with `ref` is NaN.

        Raises
        ------
        InputError
            If the window or the band is empty, or the run has no cross-spectra against `ref`.

        Examples
        --------
        The phase of the simulated mode rises by 9 rad/m along the reference channel's column:

        >>> column = run.images("1204", (0.1, 0.2), (11e3, 12.5e3)).isel(column=3)
        >>> slope, _ = np.polyfit(column.z, column.cross_phase, 1)
        >>> round(slope)
        9
        """
        from delta.physics.maps import images
        from delta.results.averaging import average_against

        windows = _validate_windows(time_s, band_hz)
        return images(average_against(self._refresh().with_arrays(), ref, *windows, analysis))

    def modes(self, time_s: Window = None, band_hz: Window = None) -> "xr.Dataset":
        """List the modes: the narrow lines in the summary's auto-power, the strongest first.

        A line must exceed the running median over frequency by a factor of 1.5, and by enough that
        about one search in a hundred finds a false mode in noise. Harmonics and electrical pick-up
        are listed too, but broad turbulence is not.

        Parameters
        ----------
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            Only modes whose frequency is in this band (from, to), in Hz, are listed.

        Returns
        -------
        xarray.Dataset
            These values along the dimension `mode`:

            - `frequency` in Hz: the line's centre, finer than a bin, as a mean over its life.
            - `start` and `end` in s, in whole chunks.
            - `channel`, where the mode is strongest, with its `R` and `z` in m.
            - `amplitude` in that channel, in the preprocessed signal's unit. It is that of a sine
              with the line's mean power above the background.
            - `prominence` in dB above the background, in the channel `clearest`, where it is
              greatest.
            - `n_channels`, the number of channels in which the line stands out.

        Warns
        -----
        UserWarning
            If the run's filters pass too few frequencies to tell a line from its background.

        Examples
        --------
        >>> strongest = run.modes().isel(mode=0)
        >>> round(strongest.frequency.item(), -2), round(strongest.amplitude.item(), 2)
        (11700.0, 0.02)
        """
        from delta.results.auto_power import find_modes

        windows = _validate_windows(time_s, band_hz)
        return find_modes(self._refresh().with_arrays(), *windows)

    def export(
        self,
        path: str | os.PathLike[str],
        analyses: str | Sequence[str] | None = None,
        time_s: Window = None,
        band_hz: Window = None,
        *,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        channels: Selection | None = None,
    ) -> None:
        """Write a selection of the results to a NetCDF or CSV file.

        A NetCDF file may have any size, and its attributes record where the results came from. A
        complex result becomes ``<name>_real`` and ``<name>_imag``. A CSV file has a line for each
        value, up to the 1,048,575 that a spreadsheet opens.

        Parameters
        ----------
        path : str or path-like
            The file to write, ending in ".nc" or ".csv". An older file is replaced only once the
            new one is complete.
        analyses : str or list of str, optional
            The analyses to write. By default, all that have something in the selection.
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run. It takes the whole chunks
            whose centres lie in it, or failing that those that it touches.
        band_hz : (float, float), optional
            The band (from, to) in Hz with both ends included, by default all frequencies.
        ref, cmp : str, int or list, optional
            Each channel in `ref` is paired with each in `cmp`. Give a name such as "1204", a range
            such as "1203-1405", or a list of these. Each defaults to all channels.
        pairs : {"all", "vertical", "horizontal", "self"}, optional
            A rule for pairs, as in a config. With no `ref`, `cmp` or `pairs`, the stored pairs are
            taken.
        channels : str, int or list, optional
            Keep only these channels, and only the pairs that have both their channels among them.

        Raises
        ------
        InputError
            If the selection is empty or too large, or if the file cannot be written.

        Examples
        --------
        >>> import xarray as xr
        >>> run.export("mode.nc", "coherence", (0.1, 0.2), (10e3, 13e3), ref="1204", cmp="1304")
        >>> dict(xr.load_dataset("mode.nc").coherence.sizes)
        {'time': 5, 'pair': 1, 'frequency': 3}
        """
        from delta.results.export import export

        selection = _validate_selection(
            time_s, band_hz, ref=ref, cmp=cmp, pairs=pairs, channels=channels
        )
        export(self._refresh().with_arrays(), Path(path), analyses, selection)

    def close(self) -> None:
        """Close the connection to MongoDB, if there is one. A ``with`` block does so at its end.

        Examples
        --------
        >>> run = delta.open_run("runs")
        >>> coherence = run.pair("coherence", "1204", "1304")
        >>> run.close()
        """
        self._snapshot.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self.analyses)

    def __repr__(self) -> str:
        counts = format_counts(self.counts)
        return f"<Run {self.id}: {self.status}, {counts}; {', '.join(self.analyses)}>"

    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""
        self._snapshot = self._snapshot.refreshed()
        return self._snapshot


def snapshot_of(run: Run) -> RunSnapshot:
    """Return a run as it is at this moment, so that several views of it see the same chunks."""
    if not isinstance(run, Run):
        raise InputError(f"{run!r} is not a run: give what delta.open_run returns")
    return run._refresh()


def _validate_selection(time_s: Window, band_hz: Window, **channels: object) -> AnalysisSettings:
    """Check a user's times, band and channels by the rules for an analysis in a config."""
    return validate_arguments(
        AnalysisSettings, kind="cross_spectrum", time_s=time_s, band_hz=band_hz, **channels
    )


def _validate_windows(time_s: Window, band_hz: Window) -> tuple[Window, Window]:
    """Check a user's time window and band, and return them as tuples of floats."""
    selection = _validate_selection(time_s, band_hz)
    return selection.time_s, selection.band_hz


def open_run(where: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """Open a stored run, which may still be in progress. No result is read until it is needed.

    Parameters
    ----------
    where : str or path-like
        The config's `storage.path`, or its `storage.uri` that begins with "mongodb://". With no
        `run_id`, it may also be the run's own folder.
    run_id : str, optional
        The run to open, by default the one that started last.

    Returns
    -------
    Run
        The run. Its `close` method, or a ``with`` block, closes the connection to MongoDB.

    Raises
    ------
    InputError
        If the store has no runs, or none with that id.

    Examples
    --------
    >>> with delta.open_run("runs") as run:
    ...     print(run.id, run.status)
    example complete
    >>> delta.open_run("runs/example").shot
    22289
    """
    if run_id is None and is_run_folder(where):
        folder = Path(where).resolve()
        where = folder.parent
        run_id = folder.name
    store = store_at(where)
    try:
        run_ids = store.run_ids()
        if not run_ids:
            raise InputError(f"{store} holds no runs: give the config's storage.path or URI")
        if run_id is None:
            return Run(store, max(run_ids, key=partial(_start_time, store)))
        if run_id not in run_ids:
            raise InputError(f"{store} has no run {run_id!r}: {suggest(str(run_id), run_ids)}")
        return Run(store, run_id)
    except BaseException:
        store.close()
        raise


def _start_time(store: Store, run_id: str) -> float:
    """Return when a run started, in Unix time. For an unreadable run, warn and return 0."""
    try:
        return store.record(run_id).started
    except StoreError as error:
        warnings.warn(f"a run that may be the latest is passed over: {error}", stacklevel=3)
        return 0.0
