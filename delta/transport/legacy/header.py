"""The original Delta's stream: float64 volts, a step a chunk, and a few attributes as JSON."""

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
from delta.model.chunkset import MAX_CHUNKS, ChunkSet
from delta.model.messages import Header, checksum
from delta.model.timebase import Span, Timebase
from delta.sources.kstar.attributes import OPTICS, Attributes, configured_device
from delta.sources.kstar.grid import COLUMNS, ROWS, as_ranges, channel_name, grid_channels
from delta.sources.kstar.positions import positions
from delta.sources.kstar.source import OFFSET_KEY, measure_calibration, require_rate
from delta.sources.kstar.timing import default_offset_window, planned_spans, sample_rate
from delta.sources.position_overrides import override_positions
from delta.transport.legacy.identity import PLAIN_IDENTITY_PREFIX

log = logging.getLogger(__name__)

NAME = re.compile(r"KSTAR_(\d{5,})_ECEI_([A-Z]{1,2})_.+")
RANGE = re.compile(r"([A-Z]{0,2})(\d{4})(?:-[A-Z]{0,2}(\d{4}))?")
# The stream has A and Hz where a file has kA and kHz.
THOUSANDFOLD = ("TFcurrent", "SampleRate")


class PlainShot:
    """What a stream's first step says, and its offsets as they come by."""

    def __init__(
        self,
        name: str,
        variable: str,
        shape: tuple[int, ...],
        stream_attrs: str | None,
        settings: SourceSettings,
        shot: int | None,
    ) -> None:
        named, corners = NAME.fullmatch(name), RANGE.fullmatch(variable)
        if corners is None or len(shape) != 2 or 0 in shape:
            raise InputError(
                f"its variable {variable!r} of shape {shape} is not a range of ECEI channels by "
                "samples: check what feeds this hop"
            )
        stored, wanted = _in_file_units(stream_attrs), configured_device(settings.attributes)
        device = str(stored.pop("dev", "") or (named[2] if named else corners[1]) or wanted)
        if wanted not in ("", device):
            raise InputError(
                f"it is of the device {device}, not {wanted}: correct the config's dev"
            )
        attributes = Attributes.read(stored, settings.attributes, name)
        shot = int(named[1]) if named else shot
        fs = sample_rate(attributes)
        require_rate(fs, settings)

        every_name = [channel_name(*place) for place in np.ndindex(ROWS, COLUMNS)]
        channels = grid_channels(device, every_name, *positions(device, shot, attributes))
        sent = channels.select(f"{corners[2]}-{corners[3] or corners[2]}", "its variable")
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
        self._quiet = planned.between(self._window_s, OFFSET_KEY).spans
        last = self._quiet[-1]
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
        # Not the samples, since a receiver that starts again will not see the same ones.
        marks = [
            shot,
            device,
            channels.subset(self.rows).names,
            shape[1],
            attributes,
            self._window_s,
        ]
        self.identity = PLAIN_IDENTITY_PREFIX + checksum(msgspec.json.encode(marks))

    @property
    def quiet_chunks(self) -> ChunkSet:
        size = self._header.timebase.chunk_size
        ends = ((s.first_sample, s.first_sample + s.n_samples - 1) for s in self._quiet)
        return ChunkSet.from_ranges((first // size, last // size) for first, last in ends)

    def collect(self, index: int, volts: NDArray[Any]) -> None:
        start = index * self._header.timebase.chunk_size
        for span in self._quiet:
            first = span.first_sample - start
            part = volts[:, max(first, 0) : max(first + span.n_samples, 0)]
            self._collected += [part.copy()] if part.size else []

    def header(self) -> Header:
        """Once the offset window has passed."""
        if not self._collected:
            raise InputError(
                f"no step of it lies in the offset window, {list(self._window_s)} s: set "
                f"{OFFSET_KEY} to a time without plasma that it has"
            )
        offsets = measure_calibration(np.hstack(self._collected), 1.0, self._window_s)
        return replace(self._header, identity=self.identity, calibration=offsets)


def find_plain_file(folder: Path, shot: int | None, settings: SourceSettings) -> Path | None:
    """The folder itself, or the one stream in it that is of this shot and device."""
    if _is_open(folder):
        return folder
    device = configured_device(settings.attributes)
    named = ((path, NAME.fullmatch(path.name)) for path in sorted(folder.glob("KSTAR_*")))
    found = [path for path, m in named if m and shot in (None, int(m[1])) and device in ("", m[2])]
    if len(found := list(filter(_is_open, found))) > 1:
        raise InputError(
            f"{folder} holds {found[0].name} and {found[1].name}: give the one to read as the "
            "hop's path"
        )
    return next(iter(found), None)


def describe_plainly(header: Header) -> tuple[str, str, str]:
    """A stream's name, its variable's, and its `stream_attrs`."""
    names, timebase, own = header.channels.names, header.timebase, Attributes(header.attributes)
    if header.calibration is None or header.shot is None or "device" not in own:
        raise InputError('protocol "plain" carries KSTAR shots only: give one, with its number')
    if "," in (variable := as_ranges(names)) or names != sorted(names):
        raise InputError('protocol "plain" carries one range of channels: change source.channels')
    if timebase.spans[0].first_sample:
        raise InputError(
            'protocol "plain" has no times or offsets of its own, so it starts with the '
            "recording: use source.max_chunks in place of source.time_s"
        )
    _require_whole_chunks(timebase.spans, timebase.chunk_size)
    trigger = own.numbers("TriggerTime")
    if len(trigger) < 2 and len(timebase.spans) == 1:
        trigger = [timebase.spans[0].start_s, timebase.spans[0].end_s(timebase.fs)]
    elif len(trigger) < 2:
        lasts = [(s.start_s, s.n_samples / timebase.fs) for s in timebase.spans]
        trigger = [time for start, length in lasts for time in (start, length, start + length)]
    about: dict[str, Any] = {
        "dev": own["device"],
        "SampleRate": timebase.fs,
        "TriggerTime": trigger,
    }
    about |= {key: own.number(key) for key in OPTICS if own.numbers(key)}
    about |= {"TFcurrent": 1e3 * own.number("TFcurrent")} if "TFcurrent" in about else {}
    about |= {"Mode": "OX"[int(own.harmonic) - 1]} if own.harmonic in (1, 2) else {}
    variable = variable if "-" in variable else f"{variable}-{variable}"
    return f"KSTAR_{header.shot:05d}_ECEI_{own['device']}_{variable}", variable, json.dumps(about)


def _is_open(stream: Path) -> bool:
    return (stream / "md.idx").is_file()


def _in_file_units(stream_attrs: str | None) -> dict[str, Any]:
    try:
        stored = Attributes(json.loads(stream_attrs or "{}"))
    except (ValueError, TypeError, RecursionError):
        raise InputError("its stream_attrs is not a JSON object: check what wrote it") from None
    kept = {key: value for key, value in stored.items() if value is not None}
    for key in THOUSANDFOLD:
        for value in Attributes(unchecked=kept.get(key)).numbers("unchecked"):
            kept[key] = value / 1e3
    return kept


def _require_whole_chunks(spans: list[Span], chunk_size: int) -> None:
    if any(span.n_samples % chunk_size for span in spans[:-1]):
        raise InputError(
            f"steps of {chunk_size} samples would cross the pauses between pulses of "
            f"{spans[0].n_samples}: choose a chunk_size that divides a pulse"
        )
