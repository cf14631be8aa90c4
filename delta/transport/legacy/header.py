"""Converts between Delta's header and the name and attributes of the original Delta's stream.

That stream has one step of float64 volts for each chunk, and a few attributes as JSON.
"""

import json
import logging
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.checksums import checksum
from delta.model.chunkset import MAX_CHUNKS, ChunkSet
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources.kstar.attributes import POSITION_KEYS, Attributes, configured_device
from delta.sources.kstar.grid import COLUMNS, ROWS, as_ranges, channel_name, grid_channels
from delta.sources.kstar.positions import positions
from delta.sources.kstar.source import OFFSET_KEY, measure_calibration, require_rate
from delta.sources.kstar.timing import default_offset_window, planned_spans, sample_rate
from delta.sources.position_overrides import override_positions
from delta.transport.legacy.identity import PLAIN_IDENTITY_PREFIX

log = logging.getLogger(__name__)

STREAM_NAME = re.compile(r"KSTAR_(\d{5,})_ECEI_([A-Z]{1,2})_.+")
CHANNEL_RANGE = re.compile(r"([A-Z]{0,2})(\d{4})(?:-[A-Z]{0,2}(\d{4}))?")
# The stream gives these in A and Hz, where a KSTAR file has kA and kHz.
SI_ATTRIBUTES = ("TFcurrent", "SampleRate")


class PlainHeaderBuilder:
    """Builds a header from the first step of the original Delta's stream and its offset window.

    `rows` are the rows of a step that the config selects. The channels' offsets are measured from
    the steps that are given to `collect`.
    """

    def __init__(
        self,
        name: str,
        variable: str,
        shape: tuple[int, ...],
        stream_attrs: str | None,
        settings: SourceSettings,
        shot: int | None,
    ) -> None:
        name_match = STREAM_NAME.fullmatch(name)
        range_match = CHANNEL_RANGE.fullmatch(variable)
        if range_match is None or len(shape) != 2 or 0 in shape:
            raise InputError(
                f"its variable {variable!r} of shape {shape} is not a range of ECEI channels by "
                "samples: check what feeds this hop"
            )
        stored = _in_file_units(stream_attrs)
        wanted = configured_device(settings.attributes)
        device = str(
            stored.pop("dev", "") or (name_match[2] if name_match else range_match[1]) or wanted
        )
        if wanted not in ("", device):
            raise InputError(
                f"it is of the device {device}, not {wanted}: correct the config's dev"
            )
        attributes = Attributes.read(stored, settings.attributes, name)
        shot = int(name_match[1]) if name_match else shot
        fs = sample_rate(attributes)
        require_rate(fs, settings)

        all_names = [channel_name(*place) for place in np.ndindex(ROWS, COLUMNS)]
        channels = grid_channels(device, all_names, *positions(device, shot, attributes))
        sent = channels.select(
            f"{range_match[2]}-{range_match[3] or range_match[2]}", "its variable"
        )
        if len(sent) != shape[0]:
            raise InputError(f"its variable {variable} has {shape[0]} rows: check what wrote it")
        channels = channels.subset(sent)
        self.rows = channels.select(settings.channels, "source.channels")
        if settings.time_s:
            log.warning("source.time_s is ignored: a stream of the original Delta's is taken whole")

        spans = planned_spans(attributes.require_numbers("TriggerTime"), fs)
        _require_whole_chunks(spans, shape[1])
        planned = Timebase(fs, shape[1], spans)
        self._window_s = settings.offset_window_s or default_offset_window(planned)
        self._offset_spans = planned.between(self._window_s, OFFSET_KEY).spans
        last = self._offset_spans[-1]
        if last.first_sample + last.n_samples > MAX_CHUNKS * shape[1]:
            raise InputError(f"its offset window lies too late to reach: set {OFFSET_KEY}")
        self._collected: list[NDArray[Any]] = []
        live = Timebase.live(fs, shape[1], spans[0].start_s)
        self._header = Header(
            shot=shot,
            source=name,
            channels=override_positions(channels.subset(self.rows), settings.positions),
            timebase=replace(live, pulses=spans if len(spans) > 1 else []),
            dtype="<f8",
            attributes={**attributes, "device": device},
            settings={"chunk_size": shape[1]},
        )
        if excess := self._header.limit_violation():
            raise InputError(f"it has {excess}: check what feeds this hop")
        # The samples are left out, because a receiver that restarts will not see the same ones.
        identifying = [
            shot,
            device,
            channels.subset(self.rows).names,
            shape[1],
            attributes,
            self._window_s,
        ]
        self.identity = PLAIN_IDENTITY_PREFIX + checksum(msgspec.json.encode(identifying))

    @property
    def offset_chunks(self) -> ChunkSet:
        """The chunks that overlap the offset window, the time without plasma."""
        size = self._header.timebase.chunk_size
        ends = ((s.first_sample, s.first_sample + s.n_samples - 1) for s in self._offset_spans)
        return ChunkSet.from_ranges((first // size, last // size) for first, last in ends)

    def collect(self, index: int, volts: NDArray[Any]) -> None:
        """Keep the part of a step's volts that lies in the offset window."""
        start = index * self._header.timebase.chunk_size
        for span in self._offset_spans:
            first = span.first_sample - start
            part = volts[:, max(first, 0) : max(first + span.n_samples, 0)]
            if part.size:
                self._collected.append(part.copy())

    def header(self) -> Header:
        """Return the header with the measured offsets. Call this after the offset window."""
        if not self._collected:
            raise InputError(
                f"no step of it lies in the offset window, {list(self._window_s)} s: set "
                f"{OFFSET_KEY} to a time without plasma that it has"
            )
        offsets = measure_calibration(np.hstack(self._collected), 1.0, self._window_s)
        return replace(self._header, identity=self.identity, calibration=offsets)


def find_plain_file(folder: Path, shot: int | None, settings: SourceSettings) -> Path | None:
    """Return `folder` if it is a BP file, or else its one stream of this shot and device."""
    if _is_bp_file(folder):
        return folder
    device = configured_device(settings.attributes)
    found = []
    for path in sorted(folder.glob("KSTAR_*")):
        match = STREAM_NAME.fullmatch(path.name)
        is_wanted = match and shot in (None, int(match[1])) and device in ("", match[2])
        if is_wanted and _is_bp_file(path):
            found.append(path)
    if len(found) > 1:
        raise InputError(
            f"{folder} holds {found[0].name} and {found[1].name}: give the one to read as the "
            "hop's path"
        )
    return next(iter(found), None)


def to_plain_metadata(header: Header) -> tuple[str, str, str]:
    """Return the stream name, variable name and `stream_attrs` that the original Delta uses."""
    names = header.channels.names
    timebase = header.timebase
    attributes = Attributes(header.attributes)
    if header.calibration is None or header.shot is None or "device" not in attributes:
        raise InputError('protocol "plain" carries KSTAR shots only: give one, with its number')
    if "," in (variable := as_ranges(names)) or names != sorted(names):
        raise InputError('protocol "plain" carries one range of channels: change source.channels')
    if timebase.spans[0].first_sample:
        raise InputError(
            'protocol "plain" has no times or offsets of its own, so it starts with the '
            "recording: use source.max_chunks in place of source.time_s"
        )
    _require_whole_chunks(timebase.spans, timebase.chunk_size)
    trigger = attributes.numbers("TriggerTime")
    if len(trigger) < 2 and len(timebase.spans) == 1:
        trigger = [timebase.spans[0].start_s, timebase.spans[0].end_s(timebase.fs)]
    elif len(trigger) < 2:
        pulses = [(s.start_s, s.n_samples / timebase.fs) for s in timebase.spans]
        trigger = [time for start, length in pulses for time in (start, length, start + length)]
    stream_attrs: dict[str, Any] = {
        "dev": attributes["device"],
        "SampleRate": timebase.fs,
        "TriggerTime": trigger,
    }
    stream_attrs |= {
        key: attributes.number(key) for key in POSITION_KEYS if attributes.numbers(key)
    }
    if "TFcurrent" in stream_attrs:
        stream_attrs["TFcurrent"] *= 1e3
    if attributes.harmonic in (1, 2):
        stream_attrs["Mode"] = "OX"[int(attributes.harmonic) - 1]
    if "-" not in variable:
        variable = f"{variable}-{variable}"
    name = f"KSTAR_{header.shot:05d}_ECEI_{attributes['device']}_{variable}"
    return name, variable, json.dumps(stream_attrs)


def _is_bp_file(stream: Path) -> bool:
    return (stream / "md.idx").is_file()


def _in_file_units(stream_attrs: str | None) -> dict[str, Any]:
    """Parse `stream_attrs`, and convert its values to the units of a KSTAR file."""
    try:
        stored = Attributes(json.loads(stream_attrs or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise InputError("its stream_attrs is not a JSON object: check what wrote it") from None
    converted = {key: value for key, value in stored.items() if value is not None}
    for key in SI_ATTRIBUTES:
        for value in Attributes(unchecked=converted.get(key)).numbers("unchecked"):
            converted[key] = value / 1e3
    return converted


def _require_whole_chunks(spans: list[Span], chunk_size: int) -> None:
    """Raise InputError if a chunk would cross the pause between two pulses."""
    if any(span.n_samples % chunk_size for span in spans[:-1]):
        raise InputError(
            f"steps of {chunk_size} samples would cross the pauses between pulses of "
            f"{spans[0].n_samples}: choose a chunk_size that divides a pulse"
        )
