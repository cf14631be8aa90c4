"""The work on a chunk: one STFT, then batches. Analyses of the same pairs share a pass over S."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, inf

import msgspec
import numpy as np
from msgspec.structs import replace

from delta.analysis.batches import (
    STANDS_FOR,
    Batch,
    BicoherenceBatch,
    CrossBatch,
    PowerBatch,
    SampleBatch,
    SkwBatch,
)
from delta.analysis.filter_design import decimator
from delta.analysis.outputs import Declared
from delta.analysis.plugins.batch import PluginBatch
from delta.analysis.signal_info import SignalInfo
from delta.config.settings import StftSettings
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.formatting import format_bytes
from delta.model.output import Output, round_up_to_blocks
from delta.spectral.cross import all_bins, bins_needed, enclosing_range
from delta.spectral.stft import Stft
from delta.spectral.tiling import tile_pairs
from delta.spectral.windows import make_window

# Of a result that cannot be cut into smaller parts.
MAX_PART_BYTES = 10**9


@dataclass(frozen=True)
class Plan:
    outputs: list[Output]
    stft: Stft
    batches: list[Batch]

    @property
    def margin(self) -> int:
        """What the batches need of the preprocessed signal on either side of a chunk."""
        filters = (batch.decimator for batch in self.batches if isinstance(batch, SampleBatch))
        return max((each.margin for each in filters if each), default=0)


def full_stft(signal_info: SignalInfo, settings: StftSettings) -> Stft:
    """Of every channel and frequency."""
    return Stft(
        fs=signal_info.fs,
        window=make_window(settings.window, settings.nfft),
        hop=settings.hop,
        detrend=settings.detrend,
        channels=np.arange(len(signal_info.channels), dtype=np.int32),
        bins=all_bins(settings.nfft),
        precision=signal_info.precision,
    )


def make_plan(
    declared: Sequence[Declared],
    signal_info: SignalInfo,
    whole: Stft,
    *,
    is_lean: bool,
    batch_bytes: float = inf,
) -> Plan:
    """A lean one keeps from the STFT only the channels and bins that some output needs."""
    spectral = [each for each in declared if each.kind.family not in ("samples", "own")]
    stft = whole
    if is_lean:
        members = [c for each in spectral for c in each.output.members()] or [whole.channels[:1]]
        used = np.flatnonzero(np.bincount(np.concatenate(members))).astype(np.int32)
        bins = enclosing_range([_bins_needed(each, signal_info) for each in spectral] or [range(1)])
        stft = dataclasses.replace(whole, channels=used, bins=bins)

    groups: dict[object, list[Declared]] = {}
    for each in declared:
        output, family = each.output, each.kind.family
        sharer = None if family in ("cross", "power") else each.analysis.result_name
        rows, when = (tuple(output.ref), tuple(output.cmp)), msgspec.json.encode(each.analysis.when)
        groups.setdefault((family, sharer, rows, when), []).append(each)
    batches = [b for g in groups.values() for b in _batches(g, signal_info, stft, batch_bytes)]
    parted = {output.name: output for batch in batches for output in batch.outputs}
    return Plan([parted[each.output.name] for each in declared], stft, batches)


def _band(each: Declared, signal_info: SignalInfo) -> range:
    return signal_info.bins(each.analysis.band_hz, f"{each.key}band_hz")


def _bins_needed(each: Declared, signal_info: SignalInfo) -> range:
    if each.kind.family == "bicoherence":
        return all_bins(signal_info.nfft)
    quantity = STANDS_FOR.get(each.output.kind, each.output.kind)
    return bins_needed(quantity, _band(each, signal_info), signal_info.nfft)


def _batches(
    group: list[Declared], signal_info: SignalInfo, stft: Stft, most: float
) -> Iterator[Batch]:
    first, (ref, cmp) = group[0], group[0].output.members()
    family, band = first.kind.family, _band(first, signal_info)
    row_bytes = sum(each.output.row_bytes for each in group)
    part_rows = _part_rows(first.output.n_rows, inf if family == "own" else most / row_bytes)
    if part_rows * row_bytes > max(most, MAX_PART_BYTES):
        raise InputError(
            f"{first.key[:-1] or first.output.name} takes {format_bytes(part_rows * row_bytes)} at "
            f"once, and the limit is {format_bytes(MAX_PART_BYTES)}: choose a band_hz, fewer "
            "channels or a lower stft.nfft"
        )
    outputs = [replace(each.output, part_rows=part_rows) for each in group]

    def in_spectra(channels: Indices) -> Indices:
        return np.searchsorted(stft.channels, channels).astype(np.int32)

    if family == "own":
        stft = dataclasses.replace(stft, bins=band)
        yield PluginBatch.of(outputs[0], signal_info, first.analysis.options, stft)
        return
    if family == "skw":
        distances = signal_info.channels.distances(ref, cmp, "skw")
        yield SkwBatch(outputs, 0, in_spectra(ref), in_spectra(cmp), distances)
        return
    for part, start in enumerate(range(0, len(ref), part_rows)):
        rows = ref[start : start + part_rows]
        x, y = in_spectra(rows), in_spectra(cmp[start : start + part_rows])
        if family == "cross":
            yield CrossBatch(outputs, part, tile_pairs(x, y, len(stft.channels)))
        elif family == "power":
            yield PowerBatch(
                outputs, part, x, {d.output.name: _band(d, signal_info) for d in group}
            )
        elif family == "bicoherence":
            yield BicoherenceBatch(outputs, part, x, y, band)
        else:
            yield SampleBatch(outputs, part, rows, decimator(first.analysis.decimate or 1))


def _part_rows(n_rows: int, most_rows: float) -> int:
    """As few parts as keep within the limit, and of even size."""
    most_rows = max(most_rows, 1)
    n_parts, part_rows = ceil(n_rows / most_rows), n_rows
    while part_rows > most_rows:
        part_rows = round_up_to_blocks(ceil(n_rows / n_parts))
        n_parts += 1
    return part_rows
