"""The remarks on an ECEI file that can be analysed, but is not the whole shot that was planned."""

import logging
from collections.abc import Mapping
from statistics import median_high

from delta.model.channels import Channels, Selection
from delta.sources.kstar.file import EceiFile
from delta.sources.kstar.grid import COLUMNS, ROWS, as_ranges, channel_name
from delta.sources.kstar.timing import planned_samples

log = logging.getLogger(__name__)

# A record may differ from its plan by this share, since a digitiser writes whole blocks.
LENGTH_TOLERANCE = 0.05
MAX_RANGES = 12


def remark_on_missing_channels(
    file_name: str, channels: Channels, selection: Selection | None
) -> list[str]:
    """Return a remark if any of the selected channels are among those that the file omits."""
    grid = Channels(channels.streamed + channels.omitted, [], channels.prefixes)
    selected = [grid.streamed[row] for row in grid.select(selection, "source.channels")]
    missing = {channel.name for channel in selected} - channels.name_set
    if not missing:
        return []
    rows = {f"row {r + 1}": {channel_name(r, c) for c in range(COLUMNS)} for r in range(ROWS)}
    columns = {f"column {c + 1}": {channel_name(r, c) for r in range(ROWS)} for c in range(COLUMNS)}
    ranges = as_ranges(missing).split(", ")
    listed = ", ".join(ranges[:MAX_RANGES] + ["..."] * (len(ranges) > MAX_RANGES))
    if line := next((label for label, names in (rows | columns).items() if names == missing), None):
        listed = f"{line}, {listed}"
    return [f"{file_name} has {len(missing)} of {len(selected)} channels missing: {listed}"]


def remark_on_lengths(file: EceiFile, lengths: Mapping[str, int]) -> list[str]:
    """Return the remarks on the channels' numbers of samples, given by name.

    Those by which the file contradicts itself are also logged at once, for whoever opens it.
    """
    name = file.path.name
    usual = median_high(lengths.values())
    n_planned = planned_samples(file.attributes.numbers("TriggerTime"), file.fs) or usual
    comparison = (
        f"{name} has {usual / file.fs:.4g} s of samples, {100 * usual / n_planned:.0f} % of "
        f"the {n_planned / file.fs:.4g} s that its TriggerTime plans"
    )
    remarks = []
    if usual > (1 + LENGTH_TOLERANCE) * n_planned:
        remarks.append(f"{comparison}: check the rate")
    shortest = min(lengths, key=lengths.__getitem__)
    longest = max(lengths, key=lengths.__getitem__)
    if lengths[shortest] < usual:
        remarks.append(
            f"in {name}, channel {shortest} has {lengths[shortest]} samples and others {usual}, so "
            "the shot ends there: leave it out of source.channels to have the rest"
        )
    elif lengths[longest] > usual:
        remarks.append(
            f"in {name}, channel {longest} has more samples than others, which are left out"
        )
    for remark in remarks:
        log.warning("%s", remark)
    if usual < (1 - LENGTH_TOLERANCE) * n_planned:
        remarks.append(f"{comparison}: the recording or its copy ended early")
    return remarks
