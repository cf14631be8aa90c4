"""LabVIEW's TDMS files, through npTDMS."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.variables import Group, Variable
from delta.sources.files.file_array import as_ranges
from delta.sources.files.formats.base import ArrayFormat, starts_with


class TdmsFormat(ArrayFormat):
    """The TDMS format. npTDMS applies each channel's scaling."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins with a segment's tag."""
        return starts_with(path, b"TDSm")

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """List the file's groups and their channels."""
        from nptdms import TdmsFile

        # Given a path, npTDMS would trust an index file beside it, which may be an older one's.
        file = TdmsFile.open(resources.enter_context(path.open("rb")))
        groups = {
            group.name: Group(_variables(group.channels()), group.properties, is_ordered=True)
            for group in file.groups()
        }
        is_cut = file.file_status.incomplete_final_segment
        remarks = [f"{path.name} is cut short within its last segment"] * is_cut
        return Group(groups, file.properties, remarks=remarks)


def _variables(channels: list[Any]) -> dict[str, Variable]:
    """Return a group's channels, with a waveform's timing under the usual names."""
    dates = [channel.properties.get("wf_start_time") for channel in channels]
    earliest = min((date for date in dates if isinstance(date, np.datetime64)), default=None)
    variables = {}
    for channel, date in zip(channels, dates, strict=True):
        attrs = dict(channel.properties)
        # LabVIEW writes an increment of 1 if it knows none.
        if attrs.get("wf_increment", 1) != 1:
            unit = attrs.get("wf_xunit_string") or "s"
            attrs["dt"] = f"{attrs['wf_increment']} {unit}"
            start = attrs.get("wf_start_offset", 0)
            if earliest is not None and isinstance(date, np.datetime64) and unit == "s":
                start += (date - earliest) / np.timedelta64(1, "s")
            attrs["t0"] = f"{start} {unit}"
        values = _ChannelValues(channel)
        variables[channel.name] = Variable(channel.name, values, attrs=attrs, chunks=values.chunks)
    return variables


class _ChannelValues:
    """A channel as a `Sliceable`."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self.shape = (len(channel),)
        self.dtype = channel.dtype
        # npTDMS reads a channel's share of a segment as one.
        self.chunks = (max(len(next(channel.data_chunks(), ())), 1),)

    def __getitem__(self, key: Any) -> Any:
        (wanted,) = as_ranges(key, self.shape)
        return self._channel.read_data(wanted.start, len(wanted))
