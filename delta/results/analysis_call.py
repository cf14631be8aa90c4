"""What `delta.analyze` and `Run.analyze` share: their arguments, and the form of their result."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from msgspec.structs import replace

from delta.analysis.entries import find_kind
from delta.analysis.plugins.declaration import is_plugin
from delta.config.analyses import AnalysisSettings
from delta.config.section import given_keys
from delta.errors import InputError, suggest
from delta.model.channels import Channels
from delta.model.output import SAMPLE, Coordinate, Output
from delta.registry.analyses import analysis_kinds
from delta.results.arguments import validate_arguments


def make_entries(analyses: str | Sequence[str], **arguments: object) -> list[AnalysisSettings]:
    """Return a config entry for each kind, all with the same arguments."""
    kinds = (
        list(analyses) if np.iterable(analyses) and not isinstance(analyses, str) else [analyses]
    )
    built_in = analysis_kinds()
    for kind in kinds or [""]:
        if not (kind and isinstance(kind, str) and (kind in built_in or is_plugin(kind))):
            raise InputError(f"analyses cannot have {kind!r}: {suggest(str(kind), built_in)}")
    kinds = list(dict.fromkeys(kinds))
    entries = [validate_arguments(AnalysisSettings, kind=kind, **arguments) for kind in kinds]
    unused_keys = given_keys(entries[0])
    specs = [find_kind(kind, "", None)[0] for kind in kinds]
    for spec in specs:
        unused_keys -= spec.config_keys
    if unused_keys:
        raise InputError(f"{min(unused_keys)} does not apply to {' or '.join(kinds)}: leave it out")
    if (entries[0].ref, entries[0].cmp) != (None, None) and not all(s.takes_pairs for s in specs):
        # The pairs are named, so `channels` is meant for the analyses of single channels.
        entries = [
            replace(entry, channels=None) if spec.takes_pairs else entry
            for entry, spec in zip(entries, specs, strict=True)
        ]
    return entries


def empty_result(outputs: list[Output], channels: Channels) -> xr.Dataset:
    """Return a dataset with a variable for each output, whose values are NaN and take no memory."""
    variables = {
        output.name: (output.dims, np.broadcast_to(np.nan, output.shape), output.attributes)
        for output in outputs
    }
    result = xr.Dataset(variables, _merge_coordinates(outputs, channels))
    return result.rename({SAMPLE: "time"}) if SAMPLE in result.dims else result


def _merge_coordinates(outputs: list[Output], channels: Channels) -> dict[str, Coordinate]:
    """Return the coordinates of all outputs. Raise InputError if two of one name differ."""
    merged: dict[str, Coordinate] = {}
    for output in outputs:
        for name, coordinate in output.coordinates(channels).items():
            dimension, values, _ = coordinate
            _, earlier_values, _ = merged.setdefault(name, coordinate)
            if not np.array_equal(earlier_values, values, equal_nan=name in ("R", "z")):
                raise InputError(
                    f"{output.name} has another {dimension} axis than the analyses before it: "
                    "ask for it in a call of its own"
                )
    return merged
