"""The methods of `delta.Run` that find crashes, and average the signal around them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from delta.results.arguments import Windows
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
              of the level just before.
            - `channel`, which has that fall, with its `R` and `z` in m.
            - `inversion_R` in m: where a sawtooth changes its sign on the midplane, and otherwise
              NaN. If the view holds both inversions, it is the one on the low-field side.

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
        (2.12, 0.03)
        """
        from delta.results.events import find_events, select_events

        snapshot = self._refresh()
        return select_events(snapshot, find_events(snapshot), time_s, kind)
