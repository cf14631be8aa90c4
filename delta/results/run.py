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

from delta.errors import InputError, StoreError, suggest
from delta.model.channels import PairRule, Selection
from delta.results.arguments import Range, Steps, StftChanges, Windows
from delta.results.health import RunHealth
from delta.results.run_averages import AverageMethods
from delta.results.run_events import EventMethods
from delta.results.run_modes import ModeMethods
from delta.results.run_samples import SampleMethods
from delta.results.run_surfaces import SurfaceMethods
from delta.results.snapshot import RunSnapshot
from delta.storage import Store, is_run_folder, store_at
from delta.storage.ledger import Entry, Fate, format_counts
from delta.storage.record import Status

if TYPE_CHECKING:
    import xarray as xr


class Run(SampleMethods, AverageMethods, ModeMethods, EventMethods, SurfaceMethods):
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

        A chunk counts as failed if one of its arrays is gone or cut short, or if `verify` has found
        it damaged. It counts as missing if its ledger entry is lost.

        Examples
        --------
        >>> run.status
        'complete'
        """
        return health_of(self).status

    @property
    def reason(self) -> str | None:
        """Why the run is incomplete or has failed, and otherwise None.

        Examples
        --------
        >>> print(run.reason)
        None
        """
        return health_of(self).reason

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
        return health_of(self).ledger

    @property
    def counts(self) -> dict[Fate, int]:
        """The numbers of chunks that are stored, skipped, failed and missing.

        Examples
        --------
        >>> run.counts
        {'stored': 14, 'skipped': 0, 'failed': 0, 'missing': 0}
        """
        return health_of(self).counts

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
        refs, cmps = output.row_channels()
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

    def export(
        self,
        path: str | os.PathLike[str],
        analyses: str | Sequence[str] | None = None,
        time_s: Windows = None,
        band_hz: Range = None,
        *,
        ref: Selection | None = None,
        cmp: Selection | None = None,
        pairs: PairRule | None = None,
        channels: Selection | None = None,
        stft: StftChanges = None,
        preprocess: Steps = None,
    ) -> None:
        """Write results, windows, maps, the summary or samples to a NetCDF, MATLAB or CSV file.

        The file has the units, the channels' `R` and `z`, and where the values came from. A NetCDF
        file may have any size, and a complex result becomes ``<name>_real`` and ``<name>_imag``. A
        MATLAB file holds up to 2 GiB in each variable. A CSV file has a line for each value, up to
        the 1,048,575 that a spreadsheet opens.

        Parameters
        ----------
        path : str or path-like
            The file to write, ending in ".nc", ".mat" or ".csv". An older file is replaced only
            once the new one is complete.
        analyses : str or list of str, optional
            What to write: any of the run's analyses, "samples" as they were recorded, or what the
            methods "signal", "spectrogram", "average", "power_map", "coherence_map",
            "velocity_map", "images", "events" and "summary" give. If an analysis has such a name,
            the method is "run.signal" and so on. By default, all analyses that have something in
            the selection.
        time_s : (float, float) or list of them, optional
            The time windows (from, to) in s, by default the whole run. Of an analysis and of the
            summary, a window takes the whole chunks whose centres lie in it, or failing that those
            that it touches. Otherwise it holds the samples with from <= t < to.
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
        stft : dict, optional
            Changes to the run's `stft` settings, such as ``{"nfft": 128}``, for spectrograms,
            averages and maps.
        preprocess : list of dict, optional
            Filters and other steps in place of the run's, for those and for the signal.

        Raises
        ------
        InputError
            If the selection is empty or too large, if an argument applies to nothing that is
            written, or if the file cannot be written.

        Examples
        --------
        >>> import xarray as xr
        >>> run.export("mode.nc", "coherence", (0.1, 0.2), (10e3, 13e3), ref="1204", cmp="1304")
        >>> dict(xr.load_dataset("mode.nc").coherence.sizes)
        {'time': 5, 'pair': 1, 'frequency': 3}

        Write 2 ms of the signal, and its images, for MATLAB:

        >>> from scipy.io import loadmat
        >>> run.export("mode.mat", ["signal", "images"], (0.1, 0.102), ref="1204")
        >>> written = loadmat("mode.mat")
        >>> written["signal"].shape, written["cross_phase"].shape
        ((192, 1000), (24, 8))
        """
        from delta.results.export import export
        from delta.results.export.request import Request

        request = Request.of(
            time_s, band_hz, stft, preprocess, ref=ref, cmp=cmp, pairs=pairs, channels=channels
        )
        export(self._refresh(), Path(path), analyses, request)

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
        health = health_of(self)
        counts = format_counts(health.counts)
        return f"<Run {self.id}: {health.status}, {counts}; {', '.join(self.analyses)}>"

    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""
        self._snapshot = self._snapshot.refreshed()
        return self._snapshot


def snapshot_of(run: Run) -> RunSnapshot:
    """Return a run as it is at this moment, so that several views of it see the same chunks."""
    if not isinstance(run, Run):
        raise InputError(f"{run!r} is not a run: give what delta.open_run returns")
    return run._refresh()


def health_of(run: Run) -> RunHealth:
    """Return a run's status and ledger at this moment, corrected for any damage that shows."""
    # The state is read first, so that a run that reads as ended has all its entries.
    state = run._snapshot.read_state()
    return run._refresh().health(state)


def locate_run(
    where: str | os.PathLike[str], run_id: str | None
) -> tuple[str | os.PathLike[str], str | None]:
    """Return a store's location and a run's id, also if `where` is the run's own folder."""
    if run_id is None and is_run_folder(where):
        folder = Path(where).resolve()
        return folder.parent, folder.name
    return where, run_id


def require_runs(store: Store, run_id: str | None) -> list[str]:
    """Return the ids of a store's runs, or raise InputError if there are none or not this one."""
    run_ids = store.run_ids()
    if not run_ids:
        raise InputError(f"{store} holds no runs: give the config's storage.path or URI")
    if run_id is not None and run_id not in run_ids:
        raise InputError(f"{store} has no run {run_id!r}: {suggest(str(run_id), run_ids)}")
    return run_ids


def open_run(where: str | os.PathLike[str], run_id: str | None = None) -> Run:
    """Open a stored run, which may still be in progress. No result is read until it is needed.

    Parameters
    ----------
    where : str or path-like
        The config's `storage.path`, or its `storage.uri` that begins with "mongodb://". With no
        `run_id`, it may also be the run's own folder.
    run_id : str, optional
        The run to open, by default the one that started last. A run of one of a config's further
        `diagnostics` is opened only by its id.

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
    where, run_id = locate_run(where, run_id)
    store = store_at(where)
    try:
        run_ids = require_runs(store, run_id)
        return Run(store, run_id or max(run_ids, key=partial(_recency, store)))
    except BaseException:
        store.close()
        raise


def _recency(store: Store, run_id: str) -> tuple[bool, float]:
    """Return whether a run is no further diagnostic's, and when it started. Warn if unreadable."""
    try:
        record = store.record(run_id)
        return not record.config.get("diagnostic"), record.started
    except StoreError as error:
        warnings.warn(f"a run that may be the latest is passed over: {error}", stacklevel=3)
        return False, 0.0
