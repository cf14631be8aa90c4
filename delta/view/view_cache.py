"""What is worth keeping of a run from one picture to the next."""

import threading
from collections.abc import Hashable

import numpy as np
import xarray as xr

from delta.analysis.summary import POWER
from delta.physics.modes import ModeSearch
from delta.results.auto_power import new_mode_search, search_chunks
from delta.results.snapshot import RunSnapshot
from delta.view.panels import Floats


class ViewCache:
    """Each chunk is worked on once, as a run goes on. Safe from any thread."""

    def __init__(self) -> None:
        self._mean_power: dict[Hashable, Floats] = {}
        self._searching = threading.Lock()
        self._search: ModeSearch | None = None
        self._searched: list[Hashable] = []
        self._n_expected = 0

    def mean_power(self, stored: RunSnapshot, chunks: list[int]) -> dict[int, Floats]:
        """The auto-power of each chunk, over its good channels."""
        known, output = self._mean_power, stored.summary[POWER]
        names = np.array(stored.record.header.channels.names)
        for chunk in stored.chunks_with(
            [i for i in chunks if stored.revision(i) not in known], output
        ):
            power, variance = stored.read(output, chunk), stored.rms(chunk) ** 2
            is_good = np.isfinite(power[:, 0]) & np.isfinite(variance)
            is_sound = ~np.isin(names, list(stored.entries[chunk].bad_channels))
            if is_sound.any():  # unmasked ones are bad all the same, unless there is nothing else
                is_good &= is_sound
            mean = variance[is_good] @ power[is_good] / (is_good.sum() or np.nan)
            known[stored.revision(chunk)] = mean
        return {i: known[stored.revision(i)] for i in chunks if stored.revision(i) in known}

    def modes(
        self, stored: RunSnapshot, *, is_running: bool, most: int | None = None
    ) -> xr.Dataset:
        """With no more than `most` new chunks searched. `is_partial` says if any are left."""
        record, n_chunks = stored.record, stored.record.n_chunks
        chunks = [i for i in range(n_chunks) if stored.has(stored.summary[POWER], i)]
        if is_running:  # they finish out of order, and are searched in order
            first_due = next((i for i in range(n_chunks) if i not in stored.entries), n_chunks)
            chunks = [chunk for chunk in chunks if chunk < first_due]
            if record.header.timebase.is_live:  # the threshold need not follow every chunk
                n_chunks = 2 ** n_chunks.bit_length()
        editions = list(map(stored.revision, chunks))
        with self._searching:
            shared = min(len(chunks), len(self._searched))
            goes_on = n_chunks == self._n_expected and editions[:shared] == self._searched[:shared]
            search, self._search = self._search, None  # one that fails midway is of no use
            if search is None or not goes_on:
                search, self._searched, self._n_expected = (
                    new_mode_search(stored, n_chunks),
                    [],
                    n_chunks,
                )
            search_chunks(search, stored, new := chunks[len(self._searched) :][:most])
            self._search, self._searched = search, self._searched + list(map(stored.revision, new))
            is_partial = len(self._searched) < len(chunks)
            modes = search.modes(stored.timebase, stored.signal_unit)
            return modes.assign_attrs(is_partial=is_partial)
