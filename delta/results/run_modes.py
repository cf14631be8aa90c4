"""The methods of `delta.Run` that list its modes and follow them in time."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import POWER
from delta.errors import InputError
from delta.results.arguments import Range, validate_ranges
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user

if TYPE_CHECKING:
    from collections.abc import Hashable

    import xarray as xr

    from delta.physics.modes import ModeList


class ModeMethods(ABC):
    """The part of `Run` that finds modes."""

    _last_modes: "tuple[Hashable, ModeList] | None" = None

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    def _modes(self, snapshot: RunSnapshot) -> "ModeList":
        """Return all the run's modes: the stored ones, or else those of its last search."""
        from delta.results.detections import basis_of, read_stored
        from delta.results.modes.search import find_modes

        key = basis_of(snapshot), tuple(map(snapshot.revision, sorted(snapshot.entries)))
        if self._last_modes is None or self._last_modes[0] != key:
            stored = read_stored(snapshot)
            self._last_modes = key, stored.modes if stored else find_modes(snapshot)
        return self._last_modes[1]

    def modes(self, time_s: Range = None, band_hz: Range = None) -> "xr.Dataset":
        """List the modes: the narrow ridges in the run's spectrograms, each followed in time.

        A mode may last from a fraction of a millisecond to the whole shot. The plasma's modes come
        first, then their harmonics, then electrical pick-up, and in each group the strongest leads.
        Crashes and broad turbulence are not listed. A run without samples shows only what its
        summary does, which excludes chirps, and gives times in whole chunks.

        Parameters
        ----------
        time_s : (float, float), optional
            Only modes that were there in this window (from, to), in s, are listed. Their values
            are still those of their whole life.
        band_hz : (float, float), optional
            Only modes that were ever in this band (from, to), in Hz, are listed. With `time_s`,
            they must have been in the band during the window.

        Returns
        -------
        xarray.Dataset
            These values along the dimension `mode`, whose coordinate is the number for `track`:

            - `label`: "mode", "harmonic" or "pickup".
            - `frequency` in Hz, as the median over its life, with `lowest_hz` and `highest_hz`.
              If the mode slows to a standstill, or nearly, it is the frequency before that.
            - `start` and `end` in s.
            - `locked_at` in s, if the mode slows to a standstill, and otherwise NaN.
            - `channel`, where the mode is strongest, with its `R` and `z` in m.
            - `amplitude` in that channel, in the preprocessed signal's unit. It is that of a sine
              with the mode's mean power above the background.
            - `prominence` in dB above the background, in the channel `clearest`, where it is
              greatest.
            - `n_channels`, the number of channels in which the mode stands out.
            - If the run has an equilibrium: `psi_n` and `q` of the mode's surface, `m`, `m_error`
              and `inversion_R`, as from `mode_numbers`. Only the eight strongest are fitted, and
              the others' surface is that of their `channel`.

            The attribute `source` is "samples", or "summary" for a run without them.

        Warns
        -----
        UserWarning
            If the window lies over missing chunks, or if the run's filters pass too few frequencies
            to tell a line from its background.

        Examples
        --------
        >>> strongest = run.modes().isel(mode=0)
        >>> round(strongest.frequency.item(), -2), round(strongest.amplitude.item(), 2)
        (11700.0, 0.02)
        >>> strongest.label.item()
        'mode'
        """
        from delta.physics.mode_datasets import modes_dataset
        from delta.physics.modes import select_modes
        from delta.results.averages.window_parts import warn_of_missing_chunks

        time_s, band_hz = validate_ranges(time_s, band_hz)
        snapshot = self._refresh().with_arrays()
        chunks = snapshot.chunks_in(time_s)
        axis = snapshot.summary[POWER].axis
        if band_hz and not (band_hz[0] <= axis.values[-1] and band_hz[1] >= 0):
            bins_in_band(axis.span, axis.step, band_hz, "band_hz")  # This refuses the band.
        found = self._modes(snapshot)
        for remark in found.remarks:
            warn_user(remark)
        modes = modes_dataset(found, snapshot.channels, select_modes(found, time_s, band_hz))
        missing = warn_of_missing_chunks(snapshot, chunks) if time_s else {}
        return modes.assign_attrs(run=snapshot.run_id, time_s=snapshot.span_s(chunks), **missing)

    def track(self, i: int) -> "xr.Dataset":
        """Follow one mode's frequency and amplitude through its life.

        Parameters
        ----------
        i : int
            The mode's position in ``run.modes()``. In a list for a window or a band, that is the
            coordinate `mode`. The numbers of a run in progress may change as it grows.

        Returns
        -------
        xarray.Dataset
            `frequency` and `frequency_error` in Hz, and `amplitude` in the mode's `channel`, along
            `time` in s. The times are closer where the mode is clearer. The track of a mode that
            locks ends at zero frequency.

        Raises
        ------
        InputError
            If the run has no such mode.

        Examples
        --------
        >>> track = run.track(0)
        >>> round(track.frequency.median().item(), -2), round(track.amplitude.median().item(), 2)
        (11700.0, 0.02)
        """
        from delta.physics.mode_datasets import track_dataset

        number = np.asarray(i)
        if number.ndim or number.dtype.kind not in "iu":
            raise InputError(f"i cannot be {i!r}: give one mode's number in run.modes(), such as 0")
        snapshot = self._refresh().with_arrays()
        found = self._modes(snapshot)
        count = len(found.modes)
        if not -count <= number < count:
            choice = f"choose from 0 to {count - 1}" if count else "run.modes() is empty"
            raise InputError(f"run {snapshot.run_id} has no mode {number}: {choice}")
        track = track_dataset(found, snapshot.channels, int(number) % count)
        return track.assign_attrs(run=snapshot.run_id)
