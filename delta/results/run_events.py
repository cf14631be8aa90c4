"""The methods of `delta.Run` that find crashes, and average the signal around them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from delta.model.channels import Selection
from delta.results.arguments import Range, Steps, Windows
from delta.results.snapshot import RunSnapshot

if TYPE_CHECKING:
    import xarray as xr


class EventMethods(ABC):
    """The part of `Run` that deals with events."""

    @abstractmethod
    def _refresh(self) -> RunSnapshot:
        """Read the ledger again, and return the new snapshot."""

    def events(
        self, time_s: Windows = None, kind: str | Sequence[str] | None = None
    ) -> "xr.Dataset":
        """List the crashes, in the order of time: sawteeth, ELMs and others.

        A crash is a fall of the level that takes at most about 1 ms, and lasts. A sawtooth falls in
        the core and rises outside an inversion. An ELM falls at the edge. Any other is a "crash",
        as is every one if the channels have no positions. The run's filters play no part.
        In signals that have no level, such as those of coils, a short broadband burst is a "crash".

        Parameters
        ----------
        time_s : (float, float) or array_like, optional
            Only events with from <= time < to, in s, are listed. It may be a list of such windows.
        kind : {"sawtooth", "elm", "crash"} or list of them, optional
            Only events of these kinds are listed.

        Returns
        -------
        xarray.Dataset
            These values along the dimension `event`:

            - `time` in s, at which the crash starts, and its standard error `time_error`.
            - `kind`: "sawtooth", "elm" or "crash".
            - `size`: the largest fall of any channel, in the signal's unit. In dT/T it is a share
              of the level just before. For a burst it is the largest swing.
            - `channel`, which has that fall, with its `R` and `z` in m.
            - `inversion_R` in m: where a sawtooth changes its sign on the midplane, and otherwise
              NaN. If the view holds both inversions, it is the one on the low-field side.
            - If the run has an equilibrium: `psi_n` and `q` at the inversion, or else at `channel`.

            The attribute `source` is "samples", or "summary" for a run without them, whose times
            come from the summary's trace.

        Raises
        ------
        InputError
            If a window lies outside the shot, or a kind is unknown.

        Warns
        -----
        UserWarning
            If a window lies over missing chunks.

        Examples
        --------
        The simulated shot has a sawtooth every 47 ms.

        >>> sawteeth = run.events(kind="sawtooth")
        >>> sawteeth.time.values.round(4).tolist()
        [0.047, 0.094, 0.141, 0.188, 0.235]
        >>> round(sawteeth.inversion_R.mean().item(), 2), round(sawteeth["size"].mean().item(), 2)
        (1.81, 0.03)
        """
        from delta.results.detections import read_stored
        from delta.results.events import find_events, select_events

        snapshot = self._refresh()
        stored = read_stored(snapshot)
        found = stored.events if stored else find_events(snapshot)
        return select_events(snapshot, found, time_s, kind)

    def peaks(
        self,
        channel: str | int | None = None,
        time_s: Range = None,
        *,
        min_height: float | None = None,
    ) -> "xr.Dataset":
        """List the peaks of one channel, such as those that ELMs make in D-alpha.

        Their times can be the events of another run's `conditional_average`. The signal is taken
        without the run's filters, and is smoothed over 0.1 ms. Peaks are at least 1 ms apart.

        Parameters
        ----------
        channel : str or int, optional
            The channel's name. A run of one channel needs none.
        time_s : (float, float), optional
            The time window (from, to) in s, by default the whole run.
        min_height : float, optional
            The least height above the surroundings, in the signal's unit. By default it is ten
            times the noise, and 15 % of the height of a usual peak.

        Returns
        -------
        xarray.Dataset
            Along the dimension `event`: the `time` of each peak in s, its `onset`, at which it has
            risen by a tenth, and its `height`.

        Raises
        ------
        InputError
            If the run keeps no samples, or has several channels and none is named.

        Examples
        --------
        >>> elms = delta.open_run("island", "dalpha").peaks()
        >>> elms.onset.values.round(3).tolist()
        [0.021, 0.045, 0.064, 0.096]
        >>> mean = delta.open_run("island", "ecei").conditional_average(elms.onset, (-1e-3, 2e-3))
        >>> mean.n_events.max().item()
        4
        """
        from delta.results.samples.peaks import find_channel_peaks

        return find_channel_peaks(self._refresh(), channel, time_s, min_height)

    def conditional_average(
        self,
        times: ArrayLike,
        lag_s: tuple[float, float],
        channels: Selection | None = None,
        *,
        preprocess: Steps = None,
    ) -> "xr.Dataset":
        """Average the signal around some times, which gives the mean event and its error.

        Each event's window is read as by `signal`, so dT/T is relative to that window's own mean.
        It is centred on the nearest sample. An event is left out if its window reaches over an end
        of the shot, a pause or a missing chunk. It is left out for one channel if that is masked.

        Parameters
        ----------
        times : array_like
            The times of the events in s, such as ``run.events(kind="elm").time``. Times that fall
            on the same sample count once.
        lag_s : (float, float)
            The window (from, to) around each time in s, without `to` itself.
        channels : str, int or list, optional
            A name such as "1204", a range such as "1203-1405", or a list of these. By default all.
        preprocess : list of dict, optional
            Filters and other steps, written as in a config. By default they are the run's, and
            ``[]`` is none.

        Returns
        -------
        xarray.Dataset
            - `signal` (channel, lag): the mean over the events. `lag` is in s.
            - `error` (channel, lag): the standard error of that mean, widened by Student's t so
              that it covers the truth 68 % of the time even for a few events.
            - `n_events` (channel): the number of events in the mean.
            - `reason` (channel): why the signal or its error is NaN, and otherwise "".

            The `attrs` count the events that were left out: `n_outside` the recording, and
            `n_missing` over missing chunks.

        Raises
        ------
        InputError
            If the run keeps no samples, if no event has a whole window, or if the result cannot
            fit in memory.

        Warns
        -----
        UserWarning
            If events are left out for all channels.

        Examples
        --------
        >>> mean = run.conditional_average(run.events().time, (-1e-3, 2e-3), "1201-1208")
        >>> dict(mean.sizes), mean.n_events.max().item()
        ({'channel': 8, 'lag': 1500}, 5)
        >>> core = mean.signal.sel(channel="1208")
        >>> round((core[core.lag > 0].mean() - core[core.lag < 0].mean()).item(), 2)
        -0.03
        """
        from delta.results.samples.conditional_average import conditional_average

        return conditional_average(self._refresh(), times, lag_s, channels, preprocess)
