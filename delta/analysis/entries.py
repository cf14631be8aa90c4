"""Checks the entries of a config's `analysis`, and works out the results that each asks for."""

from collections.abc import Sequence
from pkgutil import resolve_name

import numpy as np

from delta.analysis.families.base import Analysis, Batch, name_with_suffix
from delta.analysis.plugins.batch import PluginBatch
from delta.analysis.plugins.declaration import load_plugin
from delta.analysis.signal_info import SignalInfo
from delta.analysis.summary import SUMMARY
from delta.config.analyses import AnalysisSettings
from delta.config.section import given_keys
from delta.errors import InputError
from delta.model.channels import Channels, Indices, PairRule
from delta.model.names import NAME_PATTERN, NAME_RULE
from delta.model.output import SAMPLE
from delta.registry.analyses import KindSpec, analysis_kinds

# A stored result lies in one Zarr group with its coordinates and with the file "zarr.json".
RESERVED_NAMES = {
    *("time", "frequency", "lag", "pair", "channel", "ref", "cmp", "segments", "significance"),
    *("f1", "f2", "wavenumber", SAMPLE, "r", "z", "zarr.json"),
}


def find_kind(kind: str, key_prefix: str, import_path: str | None) -> tuple[KindSpec, type[Batch]]:
    """Return the facts about a built-in kind or a plug-in, and the class that computes it."""
    if family := analysis_kinds().get(kind):
        return family.kinds[kind], resolve_name(family.batch_class)
    return load_plugin(kind, import_path, f"{key_prefix}kind").spec, PluginBatch


def check_entries(entries: Sequence[tuple[str, AnalysisSettings]], import_path: str) -> None:
    """Raise InputError for any fault that shows without knowing the channels and the sample rate.

    Each entry comes with the prefix of its keys in error messages, such as "analysis[2].".
    """
    taken = set(RESERVED_NAMES)
    for key_prefix, settings in entries:
        spec, _ = find_kind(settings.kind, key_prefix, import_path)
        if unused_keys := given_keys(settings) - spec.config_keys:
            raise InputError(
                f"{key_prefix}{min(unused_keys)} does not apply to {settings.kind}: remove it, "
                f"or use one of {', '.join(sorted(spec.config_keys - {'kind', 'name'}))}"
            )
        if not NAME_PATTERN.fullmatch(settings.result_name):
            raise InputError(
                f"{key_prefix}name is missing, and the kind cannot be one: {NAME_RULE}"
            )
        for name, _ in _names_and_kinds(settings, spec):
            lower_name = name.lower()  # Some file systems ignore case.
            if lower_name in taken or lower_name.partition(".")[0] == SUMMARY:
                raise InputError(
                    f"{key_prefix[:-1]}: the name {name!r} is taken: "
                    "give this analysis another name"
                )
            taken.add(lower_name)


def resolve_entry(
    settings: AnalysisSettings, key_prefix: str, signal_info: SignalInfo
) -> list[Analysis]:
    """Return the results that an entry asks for. Raise InputError if it does not fit the signal."""
    entry_spec, _ = find_kind(settings.kind, key_prefix, signal_info.import_path)
    ref, cmp = _select_rows(entry_spec, settings, key_prefix, signal_info.channels)
    bins = signal_info.bins(settings.band_hz, f"{key_prefix}band_hz")
    analyses = []
    for name, kind in _names_and_kinds(settings, entry_spec):
        spec, batch_class = find_kind(kind, key_prefix, signal_info.import_path)
        analysis = Analysis(
            name=name,
            kind=kind,
            spec=spec,
            batch_class=batch_class,
            settings=settings,
            key_prefix=key_prefix,
            signal_info=signal_info,
            ref=ref,
            cmp=cmp,
            bins=bins,
        )
        # A result and its axes are variables of one dataset, and a new family may bring new axes.
        if name in analysis.output.dims:
            raise InputError(
                f"{key_prefix}name {name!r} is that of an axis of {kind}: choose another name"
            )
        analyses.append(analysis)
    return analyses


def _names_and_kinds(settings: AnalysisSettings, spec: KindSpec) -> list[tuple[str, str]]:
    """Return the name and the kind of an entry's result and of its extra outputs."""
    name = settings.result_name
    extras = [(name_with_suffix(name, suffix), kind) for suffix, kind in spec.extra_outputs.items()]
    return [(name, settings.kind), *extras]


def _select_rows(
    spec: KindSpec, settings: AnalysisSettings, key_prefix: str, channels: Channels
) -> tuple[Indices, Indices | None]:
    """Return the ref and cmp channel numbers of the chosen pairs, or the channels and None."""
    if not spec.takes_pairs:
        return channels.select(settings.channels, f"{key_prefix}channels"), None
    rule = (settings.pairs if settings.names_pairs else spec.default_pairs) or "all"
    if spec.needs_neighbours and settings.channels is not None and rule in ("all", "self"):
        raise InputError(
            f"{key_prefix}channels conflicts with that choice of pairs: give it alone, or with "
            'pairs "vertical" or "horizontal"'
        )
    if spec.needs_neighbours and rule in ("vertical", "horizontal"):
        return _select_neighbours(rule, settings, key_prefix, channels)
    return channels.pairs(rule, settings.ref, settings.cmp, key_prefix)


def _select_neighbours(
    rule: PairRule, settings: AnalysisSettings, key_prefix: str, channels: Channels
) -> tuple[Indices, Indices]:
    """Return the pairs of neighbours that start at `ref` and lie within `channels`.

    Unless the entry names a direction, channels with no vertical neighbours give horizontal ones.
    """
    grid = channels.on_ecei_grid()
    starts = grid.select(settings.ref, f"{key_prefix}ref")
    members = grid.select(settings.channels, f"{key_prefix}channels")
    rules: list[PairRule] = [rule] if settings.pairs else [rule, "horizontal"]
    for each in rules:
        ref, cmp = channels.neighbours(each, "", required=False)
        is_kept = np.isin(ref, starts) & np.isin(ref, members) & np.isin(cmp, members)
        if is_kept.any():
            return ref[is_kept], cmp[is_kept]
    raise InputError(
        f"{key_prefix}pairs: no chosen channels are {' or '.join(rules)} neighbours: choose some "
        "that are, such as one column, or use ref and cmp"
    )
