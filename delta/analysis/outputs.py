"""Checks each analysis's settings, and works out its rows and columns."""

from collections.abc import Sequence
from math import ceil, floor

import numpy as np
from msgspec.structs import fields

from delta.analysis.kinds import KINDS, Kind
from delta.channels import Channels, Indices, cross_pairs
from delta.config.settings import AnalysisSettings
from delta.errors import InputError, suggest
from delta.spectral.builds import COMPLEX, REAL, Precision
from delta.spectral.cross import all_bins, all_lags
from delta.storage.output import Axis, Output, pack

# A result shares its Zarr group with these.
COORDINATES = {"time", "frequency", "lag", "pair", "channel", "ref", "cmp", "segments"}
RESERVED_NAMES = COORDINATES | {"significance", "zarr.json"}
# In bins or samples: keeps a limit that falls on one from rounding past it.
ALLOWANCE = 1e-6
DEFAULTS = {field.name: field.default for field in fields(AnalysisSettings)}


def check_analyses(analyses: Sequence[AnalysisSettings]) -> None:
    """All that can be checked without knowing the channels and the sample rate."""
    taken = set(RESERVED_NAMES)
    for i, analysis in enumerate(analyses):
        key, kind = f"analysis[{i}]", KINDS.get(analysis.kind)
        if kind is None:
            raise InputError(
                f"{key}.kind cannot be {analysis.kind!r}: {suggest(analysis.kind, KINDS)}"
            )
        for idle in sorted(idle_keys(analysis)):
            raise InputError(
                f"{key}.{idle} does not apply to {analysis.kind}: "
                f"remove it, or use one of {', '.join(sorted(kind.keys - {'kind', 'name'}))}"
            )
        name = analysis.name or analysis.kind
        if name.lower() in taken:  # some file systems ignore case
            raise InputError(f"{key}: the name {name!r} is taken: give this analysis another name")
        taken.add(name.lower())


def idle_keys(analysis: AnalysisSettings) -> set[str]:
    """Those that are set, but mean nothing to its kind."""
    given = {key for key, default in DEFAULTS.items() if getattr(analysis, key) != default}
    return given - KINDS[analysis.kind].keys


def declare_output(
    analysis: AnalysisSettings,
    key: str,
    *,
    channels: Channels,
    fs: float,
    nfft: int,
    precision: Precision,
    unit: str,
) -> Output:
    """`key` is the start of the analysis's keys in error messages."""
    kind = KINDS[analysis.kind]
    if kind.over == "pair":
        ref, cmp = _pairs(analysis, key, channels)
    else:
        ref, cmp = channels.select(analysis.channels, f"{key}channels"), np.empty(0, np.int32)
    return Output(
        name=analysis.name or analysis.kind,
        kind=analysis.kind,
        unit=kind.unit.format(unit),
        dtype=(COMPLEX if kind.is_complex else REAL)[precision].str,
        over=kind.over,
        ref=pack(ref, rising=kind.over == "channel"),
        cmp=pack(cmp, rising=True),
        axis=_axis(kind, analysis, key, fs, nfft),
        swap=kind.swap,
        part_rows=len(ref),
    )


def _pairs(analysis: AnalysisSettings, key: str, channels: Channels) -> tuple[Indices, Indices]:
    if analysis.pairs != "all":
        return channels.neighbours(analysis.pairs, f"{key}pairs")
    ref = channels.select(analysis.ref, f"{key}ref")
    return cross_pairs(ref, channels.select(analysis.cmp, f"{key}cmp"))


def _axis(kind: Kind, analysis: AnalysisSettings, key: str, fs: float, nfft: int) -> Axis:
    if kind.axis == "lag":
        most = analysis.max_lag_s
        whole, step, limits = all_lags(nfft), 1 / fs, None if most is None else (-most, most)
    else:
        whole, step, limits = all_bins(nfft), fs / nfft, analysis.band_hz
    first, last = whole[0], whole[-1]
    if limits:
        first = ceil(min(max(limits[0] / step - ALLOWANCE, first), whole.stop))
        last = floor(max(min(limits[1] / step + ALLOWANCE, last), whole.start - 1))
        if first > last:
            raise InputError(
                f"{key}band_hz {list(limits)} holds no frequency: they run from 0 to "
                f"{whole[-1] * step:g} Hz in steps of {step:g}, so widen or move the band"
            )
    return Axis(kind.axis, first, last - first + 1, step)
