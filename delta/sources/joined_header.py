"""The header of several senders' streams, joined into one stream with all of their channels."""

from collections.abc import Mapping
from contextlib import ExitStack
from itertools import zip_longest
from math import isclose
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.model.checksums import checksum
from delta.model.messages import Calibration, Header, join_units
from delta.model.timebase import MAX_SHIFT_SAMPLES, Timebase
from delta.runtime.stop import Stop
from delta.sources.base import stream_dtype
from delta.sources.factory import open_source, scan_header


def read_source_header(config: Config, stop: Stop) -> Header:
    """Return the header of the config's source, or the joined header of its senders' sources."""
    with ExitStack() as stack:
        headers = {}
        for each in sender_configs(config):
            source = stack.enter_context(open_source(each, stop))
            is_followed = each.source.follow
            header = source.stream_header if is_followed else source.header_with_identity()
            headers[each.sender or ""] = header
    return join_headers(headers) if config.senders else headers[""]


def scan_source_header(config: Config, stop: Stop) -> Header:
    """Return that header with its checksums, for which the whole of each source is read."""
    headers = {c.sender or "": scan_header(c, stop) for c in sender_configs(config)}
    return join_headers(headers) if config.senders else headers[""]


def join_headers(parts: Mapping[str, Header]) -> Header:
    """Join the senders' headers, given by sender name, into the header of one stream.

    This raises InputError for streams that cannot be analysed together.
    """
    (first_name, first), *others = parts.items()
    for name, other in others:
        if mismatch := _find_mismatch(first, other):
            raise InputError(f"the senders {first_name} and {name} have {mismatch}")
    headers = list(parts.values())
    shots = {header.shot for header in headers if header.shot is not None}
    if len(shots) > 1:
        raise InputError(f"the senders have the shots {sorted(shots)}: send one shot")
    levels = [level for header in headers for level in header.reference or ()]
    header = Header(
        identity=checksum(msgspec.json.encode([(name, h.identity) for name, h in parts.items()])),
        shot=next(iter(shots), None),
        source=" + ".join(dict.fromkeys(header.source for header in headers)),
        channels=_join_channels({name: header.channels for name, header in parts.items()}),
        timebase=first.timebase,
        dtype=stream_dtype(*(np.dtype(header.dtype) for header in headers)),
        calibration=_join_calibrations([h.calibration for h in headers if h.calibration]),
        reference=levels or None,
        attributes=_join_attributes(parts),
        remarks=list(dict.fromkeys(remark for h in headers for remark in h.remarks)),
        units=join_units([header.units for header in headers]),
        placement={
            f"{role} {name}": cpu_sets
            for name, h in parts.items()
            for role, cpu_sets in h.placement.items()
        },
        parts=dict(parts),
    )
    if excess := header.limit_violation():
        raise InputError(f"together the senders give {excess}: stream less at a time")
    return header


def _find_mismatch(one: Header, other: Header) -> str | None:
    """Return why two streams cannot be joined, to follow "the senders have", or else None."""
    ours = one.timebase
    theirs = other.timebase
    if ours.is_live != theirs.is_live:
        return "a file and a live stream: join only files, or only live producers"
    if not isclose(ours.fs, theirs.fs, rel_tol=MAX_SHIFT_SAMPLES / max(ours.n_samples, 10**7)):
        return f"the rates {ours.fs:.10g} and {theirs.fs:.10g} Hz: only one rate can be joined"
    if ours.chunk_size != theirs.chunk_size:
        return (
            f"chunks of {ours.chunk_size} and {theirs.chunk_size}: give both one source.chunk_size"
        )
    for a, b in zip_longest(ours.spans, theirs.spans):
        if (
            not (a and b and a.n_samples == b.n_samples)
            or abs(a.start_s - b.start_s) * ours.fs > MAX_SHIFT_SAMPLES
        ):
            remedy = (
                "give both one start_s" if ours.is_live else "choose a source.time_s that both have"
            )
            return f"different time bases ({_describe(ours)}; {_describe(theirs)}): {remedy}"
    scales = [h.calibration.volts_per_count if h.calibration else None for h in (one, other)]
    if scales[0] != scales[1]:
        return "samples on different scales: join sources of one kind and layout"
    if (one.reference is None) != (other.reference is None):
        return "reference levels and none: give both the same source.reference_window_s"
    return None


def _describe(timebase: Timebase) -> str:
    start = f"from {timebase.spans[0].start_s:.10g} s"
    return start if timebase.is_live else f"{timebase.n_samples} samples {start}"


def _join_channels(parts: Mapping[str, Channels]) -> Channels:
    """Return all senders' channels. If names clash, each gets its sender's, as in GT.1204."""
    streamed = [channel for part in parts.values() for channel in part.streamed]
    names = {channel.name for channel in streamed}
    layouts = {
        frozenset((c.name, c.row, c.column) for c in (*part.streamed, *part.omitted))
        for part in parts.values()
    }
    prefixes = {tuple(part.prefixes) for part in parts.values()}
    if len(layouts) == len(prefixes) == 1 and len(names) == len(streamed):
        # The senders have different blocks of one diagnostic's channels.
        first = next(iter(parts.values()))
        omitted = [channel for channel in first.omitted if channel.name not in names]
        return Channels(streamed, omitted, first.prefixes)

    everything = [c for part in parts.values() for c in (*part.streamed, *part.omitted)]
    is_clashing = len({channel.name for channel in everything}) < len(everything)
    is_line = not any(channel.column for channel in everything)
    row = 0
    column = 0
    streamed = []
    omitted = []

    def shifted(channel: Channel, sender: str) -> Channel:
        name = f"{sender}.{channel.name}" if is_clashing else channel.name
        return replace(channel, name=name, row=row + channel.row, column=column + channel.column)

    for sender, part in parts.items():
        streamed += [shifted(channel, sender) for channel in part.streamed]
        omitted += [shifted(channel, sender) for channel in part.omitted]
        if is_line:  # The next line of channels continues this one.
            row = 1 + max(channel.row for channel in streamed + omitted)
        else:  # The next array lies beside this one, after a gap so that they are no neighbours.
            column = 2 + max(channel.column for channel in streamed + omitted)
    return Channels(streamed, omitted)


def _join_calibrations(parts: list[Calibration]) -> Calibration | None:
    if not parts:
        return None
    return replace(
        parts[0],
        offset_v=[volts for part in parts for volts in part.offset_v],
        offset_deviation_v=[volts for part in parts for volts in part.offset_deviation_v],
    )


def _join_attributes(parts: Mapping[str, Header]) -> dict[str, Any]:
    """Return all senders' attributes. One that differs gets its sender's name as a prefix."""
    joined = {}
    for name, header in parts.items():
        for key, value in header.attributes.items():
            is_common = all(other.attributes.get(key) == value for other in parts.values())
            joined[key if is_common else f"{name}.{key}"] = value
    return joined
