"""The work on a chunk: one STFT, then one pass over S for each distinct list of pairs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.channels import Indices
from delta.config.settings import StftSettings
from delta.errors import PrecisionError
from delta.spectral.builds import Precision
from delta.spectral.cross import Request, bins_needed, check_range, cross_pass, hull
from delta.spectral.on_card import CardSpectra
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import Tiling, tile_pairs
from delta.spectral.windows import make_window
from delta.storage.output import Output
from delta.storage.shards import whole_pieces


@dataclass(frozen=True)
class Batch:
    """One part of outputs with the same rows. Channels are numbered as in the spectra."""

    outputs: list[Output]
    part: int
    rows: Tiling | Indices

    def shape(self, output: Output) -> tuple[int, int]:
        return len(output.rows(self.part)), output.axis.count

    def compute(
        self, spectra: Spectra | CardSpectra, arrays: Mapping[str, NDArray[Any]], threads: int
    ) -> dict[str, PrecisionError]:
        """Fill each output's array, but for those that are returned with the reason."""
        refused, requests = {}, []
        for output in self.outputs:
            request = Request(output.kind, output.axis.span, arrays[output.name])
            try:
                if isinstance(self.rows, Tiling):
                    check_range(spectra, self.rows, request)
                    requests.append(request)
                else:
                    spectra.auto_power(self.rows, request.span, request.out)
            except PrecisionError as error:
                refused[output.name] = error
        if requests and isinstance(self.rows, Tiling):
            if isinstance(spectra, CardSpectra):
                spectra.cross_pass(self.rows, requests)
            else:
                cross_pass(spectra, self.rows, requests, threads)
        return refused


@dataclass(frozen=True)
class Plan:
    outputs: list[Output]
    stft: Stft
    batches: list[Batch]


def make_plan(
    outputs: Sequence[Output],
    settings: StftSettings,
    fs: float,
    precision: Precision,
    batch_bytes: float = inf,
) -> Plan:
    """Only the channels and bins that some output needs are kept from the STFT."""
    groups: dict[object, list[Output]] = {}
    for output in outputs:
        groups.setdefault((tuple(output.ref), tuple(output.cmp)), []).append(output)
    members = [group[0].members() for group in groups.values()]
    used = np.flatnonzero(np.bincount(np.concatenate([c for both in members for c in both])))
    place = np.zeros(used[-1] + 1, np.int32)
    place[used] = np.arange(len(used))
    batches = [
        batch
        for group, (ref, cmp) in zip(groups.values(), members, strict=True)
        for batch in _batches(group, place[ref], place[cmp], len(used), batch_bytes)
    ]
    parted = {output.name: output for batch in batches for output in batch.outputs}
    stft = Stft(
        fs=fs,
        window=make_window(settings.window, settings.nfft),
        hop=settings.hop,
        detrend=settings.detrend,
        channels=used.astype(np.int32),
        bins=hull([bins_needed(o.kind, o.axis.span, settings.nfft) for o in outputs]),
        precision=precision,
    )
    return Plan([parted[output.name] for output in outputs], stft, batches)


def _batches(
    group: list[Output], ref: Indices, cmp: Indices, n_channels: int, batch_bytes: float
) -> Iterator[Batch]:
    """As few as keep each one's results within `batch_bytes`, and of even size."""
    most_rows = max(batch_bytes / sum(output.row_bytes for output in group), 1)
    n_parts, part_rows = ceil(len(ref) / most_rows), len(ref)
    while part_rows > most_rows:
        part_rows = whole_pieces(ceil(len(ref) / n_parts))
        n_parts += 1
    outputs = [replace(output, part_rows=part_rows) for output in group]
    for part, start in enumerate(range(0, len(ref), part_rows)):
        x, y = ref[start : start + part_rows], cmp[start : start + part_rows]
        yield Batch(outputs, part, tile_pairs(x, y, n_channels) if len(y) else x)
