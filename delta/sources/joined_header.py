"""The header of several senders' streams, taken as one whose channels are all of theirs."""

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
from delta.model.messages import Calibration, Header, checksum
from delta.model.timebase import Timebase
from delta.sources import open_source
from delta.sources.base import stream_dtype

MAX_SHIFT_SAMPLES = 0.01  # at the Nyquist frequency, 0.03 rad of cross-phase


def read_source_header(config: Config) -> Header:
    """Of the config's source, or of all its senders' sources."""
    with ExitStack() as stack:
        sources = {c.sender: stack.enter_context(open_source(c)) for c in sender_configs(config)}
        headers = {name or "": source.identified() for name, source in sources.items()}
    return join_headers(headers) if config.senders else headers[""]


def join_headers(parts: Mapping[str, Header]) -> Header:
    """Refuses streams that cannot be analysed together."""
    (first_name, first), *others = parts.items()
    for name, other in others:
        if objection := _misfit(first, other):
            raise InputError(f"the senders {first_name} and {name} have {objection}")
    headers = list(parts.values())
    shots = {header.shot for header in headers if header.shot is not None}
    if len(shots) > 1:
        raise InputError(f"the senders have the shots {sorted(shots)}: send one shot")
    header = Header(
        identity=checksum(msgspec.json.encode([(name, h.identity) for name, h in parts.items()])),
        shot=next(iter(shots), None),
        source=" + ".join(dict.fromkeys(header.source for header in headers)),
        channels=_channels({name: header.channels for name, header in parts.items()}),
        timebase=first.timebase,
        dtype=stream_dtype(*(np.dtype(header.dtype) for header in headers)),
        calibration=_calibration([h.calibration for h in headers if h.calibration]),
        reference=first.reference and [level for h in headers for level in h.reference or ()],
        attributes=_attributes(parts),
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


def _misfit(one: Header, other: Header) -> str | None:
    ours, theirs = one.timebase, other.timebase
    if ours.is_live != theirs.is_live:
        return "a file and a live stream: join only files, or only live producers"
    if not isclose(ours.fs, theirs.fs, rel_tol=MAX_SHIFT_SAMPLES / max(ours.n_samples, 10**7)):
        return f"the rates {ours.fs:.10g} and {theirs.fs:.10g} Hz: only one rate can be joined"
    if ours.chunk_size != theirs.chunk_size:
        return (
            f"chunks of {ours.chunk_size} and {theirs.chunk_size}: give both one source.chunk_size"
        )
    for a, b in zip_longest(ours.spans, theirs.spans):
        if not (a and b and a.n_samples == b.n_samples) or (
            abs(a.start_s - b.start_s) * ours.fs > MAX_SHIFT_SAMPLES
        ):
            remedy = (
                "give both one start_s" if ours.is_live else "choose a source.time_s that both have"
            )
            return f"different time bases ({_in_words(ours)}; {_in_words(theirs)}): {remedy}"
    scales = [h.calibration and h.calibration.volts_per_count for h in (one, other)]
    if scales[0] != scales[1]:
        return "samples on different scales: join sources of one kind and layout"
    if (one.reference is None) != (other.reference is None):
        return "reference levels and none: give both the same source.reference_window_s"
    return None


def _in_words(timebase: Timebase) -> str:
    start = f"from {timebase.spans[0].start_s:.10g} s"
    return start if timebase.is_live else f"{timebase.n_samples} samples {start}"


def _channels(parts: Mapping[str, Channels]) -> Channels:
    """Names that would clash get their sender's, as in GT.1204."""
    streamed = [channel for own in parts.values() for channel in own.streamed]
    is_clashing = len({channel.name for channel in streamed}) < len(streamed)
    layouts = {
        frozenset((c.name, c.row, c.column) for c in (*own.streamed, *own.omitted))
        for own in parts.values()
    }
    prefixes = {tuple(own.prefixes) for own in parts.values()}
    if len(layouts) == len(prefixes) == 1 and not is_clashing:  # blocks of one diagnostic
        first, names = next(iter(parts.values())), {channel.name for channel in streamed}
        omitted = [channel for channel in first.omitted if channel.name not in names]
        return Channels(streamed, omitted, first.prefixes)

    everything = [c for own in parts.values() for c in (*own.streamed, *own.omitted)]
    is_clashing = len({channel.name for channel in everything}) < len(everything)
    is_line = not any(channel.column for channel in everything)
    row = column = 0
    streamed, omitted = [], []

    def moved(channel: Channel, sender: str) -> Channel:
        name = f"{sender}.{channel.name}" if is_clashing else channel.name
        return replace(channel, name=name, row=row + channel.row, column=column + channel.column)

    for sender, own in parts.items():
        streamed += [moved(channel, sender) for channel in own.streamed]
        omitted += [moved(channel, sender) for channel in own.omitted]
        # Lines go on from one another. Arrays lie side by side, and are not neighbours.
        row = is_line * (1 + max(channel.row for channel in streamed + omitted))
        column = (not is_line) * (2 + max(channel.column for channel in streamed + omitted))
    return Channels(streamed, omitted)


def _calibration(parts: list[Calibration]) -> Calibration | None:
    if not parts:
        return None
    return replace(
        parts[0],
        offset_v=[volts for part in parts for volts in part.offset_v],
        offset_deviation_v=[volts for part in parts for volts in part.offset_deviation_v],
    )


def _attributes(parts: Mapping[str, Header]) -> dict[str, Any]:
    """Those that differ get their sender's name."""
    found = {}
    for name, header in parts.items():
        for key, value in header.attributes.items():
            is_common = all(other.attributes.get(key) == value for other in parts.values())
            found[key if is_common else f"{name}.{key}"] = value
    return found
