"""The work on a chunk: one STFT, then one pass over S for each distinct list of pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.channels import Indices
from delta.config.settings import StftSettings
from delta.errors import PrecisionError
from delta.spectral.builds import Precision
from delta.spectral.cross import Request, bins_needed, check_range, cross_pass, hull
from delta.spectral.spectra import Spectra
from delta.spectral.stft import Stft
from delta.spectral.tiling import Tiling, tile_pairs
from delta.spectral.windows import make_window
from delta.storage.output import Output


@dataclass(frozen=True)
class Batch:
    """Outputs with the same rows. Channels are numbered as in the spectra."""

    outputs: list[Output]
    rows: Tiling | Indices

    def compute(
        self, spectra: Spectra, arrays: Mapping[str, NDArray[Any]], threads: int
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
            cross_pass(spectra, self.rows, requests, threads)
        return refused


@dataclass(frozen=True)
class Plan:
    outputs: list[Output]
    stft: Stft
    batches: list[Batch]


def make_plan(
    outputs: Sequence[Output], settings: StftSettings, fs: float, precision: Precision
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
        Batch(group, tile_pairs(place[ref], place[cmp], len(used)) if len(cmp) else place[ref])
        for group, (ref, cmp) in zip(groups.values(), members, strict=True)
    ]
    stft = Stft(
        fs=fs,
        window=make_window(settings.window, settings.nfft),
        hop=settings.hop,
        detrend=settings.detrend,
        channels=used.astype(np.int32),
        bins=hull([bins_needed(o.kind, o.axis.span, settings.nfft) for o in outputs]),
        precision=precision,
    )
    return Plan(list(outputs), stft, batches)
