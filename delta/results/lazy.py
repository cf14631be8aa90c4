"""A stored result as an array that xarray reads only when, and where, it is asked to."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from delta.errors import StoreError
from delta.storage import Place, Store
from delta.storage.output import Output
from delta.storage.record import Record

# Rows closer than this are fetched in one read.
GAP_BYTES = 2**20


class _StoredArray(BackendArray):
    def __init__(self, store: Store, run_id: str, output: Output, n_chunks: int) -> None:
        self._store, self._run_id, self._output = store, run_id, output
        self.shape = (n_chunks, *output.shape)
        self.dtype = np.dtype(output.dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        outer = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, outer, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        picked = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        chunks, rows, columns = map(np.atleast_1d, picked)
        output = self._output
        values = np.full((len(chunks), len(rows), len(columns)), output.nan, self.dtype)
        stored = self._stored_chunks()
        order = np.argsort(rows, kind="stable")
        parts, within = np.divmod(rows, output.part_rows)
        apart = np.diff(rows[order]) * output.row_bytes > GAP_BYTES
        breaks = np.flatnonzero(apart | (np.diff(parts[order]) > 0)) + 1
        for near in np.split(order, breaks) if values.size else ():
            span = range(int(within[near[0]]), int(within[near[-1]]) + 1)
            for into, chunk in zip(values, chunks.tolist(), strict=True):
                if chunk in stored:
                    block = self._get(Place(self._run_id, output, chunk, int(parts[near[0]])), span)
                    into[near] = block[within[near] - span.start][:, columns]
        return values.reshape([size for part in picked for size in np.shape(part)])

    def _stored_chunks(self) -> set[int]:
        """The ledger decides, since a chunk that failed or is under way may have some parts."""
        return {
            entry.chunk
            for entry in self._store.entries(self._run_id)
            if entry.fate in ("stored", "failed") and self._output.name not in entry.failed_analyses
        }

    def _get(self, place: Place, rows: range) -> NDArray[Any]:
        block = self._store.get(place, rows)
        if block is None:
            raise StoreError(
                f"chunk {place.chunk} of {place.output.name} was stored, and is gone from "
                f"{self._store}: restore run {place.run_id} from a copy"
            )
        return block


def lazy_result(store: Store, run_id: str, record: Record, output: Output) -> xr.DataArray:
    data = indexing.LazilyIndexedArray(_StoredArray(store, run_id, output, len(record.segments)))
    variable = xr.Variable(("time", *output.dims), data, output.attributes)
    return xr.DataArray(variable, record.coordinates(output), name=output.name)
