"""Checks each analysis's settings, and works out its rows and axes."""

from collections.abc import Iterator, Sequence
from math import ceil, pi
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from delta.analysis.kinds import KINDS, Kind
from delta.analysis.plugins import declaration
from delta.analysis.signal_info import SignalInfo
from delta.config.analyses import AnalysisSettings
from delta.config.section import given_keys
from delta.errors import InputError
from delta.model.channels import Indices
from delta.model.names import NAME_PATTERN, NAME_RULE
from delta.model.output import SAMPLE, Axis, Output, packed_rows
from delta.spectral.bispectrum import sum_bins
from delta.spectral.builds import COMPLEX, REAL

# A result shares its Zarr group with these.
COORDINATES = {
    *("time", "frequency", "lag", "pair", "channel", "ref", "cmp", "segments", "significance"),
    *("f1", "f2", "wavenumber", SAMPLE, "r", "z"),
}
SUMMARY = "summary"
WAVENUMBERS = 65


class Declared(NamedTuple):
    output: Output
    kind: Kind
    analysis: AnalysisSettings
    key: str  # the start of its keys in error messages


def kind_of(analysis: AnalysisSettings, key: str, import_path: str | None) -> Kind:
    return (
        KINDS.get(analysis.kind) or declaration.find(analysis.kind, import_path, f"{key}kind").kind
    )


def check_analyses(analyses: Sequence[tuple[str, AnalysisSettings]], import_path: str) -> None:
    """All that can be checked without knowing the channels and the sample rate."""
    taken = {*COORDINATES, "zarr.json"}
    for key, analysis in analyses:
        kind = kind_of(analysis, key, import_path)
        for idle in sorted(given_keys(analysis) - kind.keys):
            raise InputError(
                f"{key}{idle} does not apply to {analysis.kind}: "
                f"remove it, or use one of {', '.join(sorted(kind.keys - {'kind', 'name'}))}"
            )
        if not NAME_PATTERN.fullmatch(analysis.result_name):
            raise InputError(f"{key}name is missing, and the kind cannot be one: {NAME_RULE}")
        for name in (each.result_name for each in _with_its_sum(analysis)):
            # Some file systems ignore case.
            if name.lower() in taken or name.lower().partition(".")[0] == SUMMARY:
                raise InputError(
                    f"{key[:-1]}: the name {name!r} is taken: give this analysis another name"
                )
            taken.add(name.lower())


def declare_outputs(
    analysis: AnalysisSettings, key: str, signal_info: SignalInfo
) -> Iterator[Declared]:
    for each in _with_its_sum(analysis):
        kind = kind_of(each, key, signal_info.import_path)
        ref, cmp = _members(kind, each, key, signal_info)
        output = Output(
            name=each.result_name,
            kind=each.kind,
            unit=kind.unit.replace("{}", signal_info.unit),
            dtype=(COMPLEX if kind.is_complex else REAL)[signal_info.precision].str,
            over=kind.over,
            axes=_axes(kind, each, key, signal_info, ref, cmp),
            swap=kind.swap,
            time_s=each.time_s,
            **packed_rows(ref, cmp),
        )
        yield Declared(replace(output, part_rows=output.n_rows), kind, analysis, key)


def _with_its_sum(analysis: AnalysisSettings) -> list[AnalysisSettings]:
    if analysis.kind != "bicoherence":
        return [analysis]
    name = f"{analysis.result_name[:96]}_sum"
    return [analysis, replace(analysis, kind="bicoherence_sum", name=name)]


def _members(
    kind: Kind, analysis: AnalysisSettings, key: str, signal_info: SignalInfo
) -> tuple[Indices, Indices | None]:
    channels, ref, cmp = signal_info.channels, analysis.ref, analysis.cmp
    if kind.pairs is None:
        return channels.select(analysis.channels, f"{key}channels"), None
    rule = analysis.pairs or (kind.pairs if ref is None and cmp is None else "all")
    return channels.pairs(rule, ref, cmp, key)


def _axes(
    kind: Kind,
    analysis: AnalysisSettings,
    key: str,
    signal_info: SignalInfo,
    ref: Indices,
    cmp: Indices | None,
) -> list[Axis]:
    def frequencies(name: str, span: range) -> Axis:
        return Axis.of(name, "Hz", span, signal_info.bin_hz)

    bins = signal_info.bins(analysis.band_hz, f"{key}band_hz")
    if kind.family == "own":
        return declaration.declared_axes(analysis, key, signal_info, frequencies("frequency", bins))
    match kind.along:
        case "frequency":
            return [frequencies("frequency", bins)]
        case "lag":
            return [Axis.of("lag", "s", signal_info.lags(analysis.max_lag_s), 1 / signal_info.fs)]
        case "f1 and f2":
            return [frequencies("f1", bins), frequencies("f2", bins)]
        case "f1 + f2":
            if not (sums := sum_bins(bins, signal_info.nfft)):
                raise InputError(
                    f"{key}band_hz has no two frequencies above 0 whose sum is below Nyquist's: "
                    f"start it below {signal_info.fs / 4:g} Hz, "
                    f"and end it above {signal_info.bin_hz:g}"
                )
            return [frequencies("frequency", sums)]
        case "wavenumber":
            assert cmp is not None
            nearest = float(
                np.nanmin(abs(signal_info.channels.distances(ref, cmp, f"{key}kind skw")))
            )
            count = analysis.wavenumbers or WAVENUMBERS
            # The allowance keeps a phase of exactly pi in the last bin.
            step = 2 * (analysis.max_wavenumber_per_m or pi * (1 + 1e-5) / nearest) / count
            span = range(-(count // 2), count // 2 + 1)
            return [Axis.of("wavenumber", "rad/m", span, step), frequencies("frequency", bins)]
        case "sample":
            factor = analysis.decimate or 1
            return [
                Axis(
                    SAMPLE, "s", ceil(signal_info.n_samples / factor), step=factor / signal_info.fs
                )
            ]
    return []
