"""Channel positions that the user knows better than the file does."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from delta.config.documents import MAX_CONFIG_BYTES, read_text
from delta.errors import InputError
from delta.model.channels import Channels
from delta.runtime.files import require_expanded

Positions = Mapping[str, tuple[float, float]]

KEY = "source.positions"
FARTHEST_M = 20.0  # beyond that they are millimetres or centimetres


def corrected(channels: Channels, positions: str | Positions | None) -> Channels:
    """Channels that are not listed keep their own."""
    if positions is None:
        return channels
    everything = Channels(channels.streamed + channels.omitted, [], channels.prefixes)
    known: dict[str, tuple[float, float]] = {}
    listed = _read(Path(positions)) if isinstance(positions, str) else list(positions.items())
    for name, place in listed:
        rows = everything.select(name, KEY)
        if len(rows) > 1 or everything.names[rows[0]] in known:
            raise InputError(f"{KEY}: {name!r} is a range, or is listed twice: list each once")
        if not all(abs(value) < FARTHEST_M or math.isnan(value) for value in place):
            raise InputError(f"{KEY}: {name} is at {list(place)}: give R and z in metres")
        known[everything.names[rows[0]]] = place
    streamed = [
        replace(channel, **_fields(*known[channel.name])) if channel.name in known else channel
        for channel in channels.streamed
    ]
    return replace(channels, streamed=streamed)


def _fields(R: float, z: float) -> dict[str, float | None]:
    return {key: None if math.isnan(value) else value for key, value in (("R", R), ("z", z))}


def _read(path: Path) -> list[tuple[str, tuple[float, float]]]:
    """Lines of a name, R and z. A heading may give them another order."""
    require_expanded(path, KEY)
    try:
        lines = read_text(path, MAX_CONFIG_BYTES).splitlines()
    except InputError as error:
        raise InputError(f"{KEY} {path}: {error}") from None
    listed: list[tuple[str, tuple[float, float]]] = []
    order = None
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip().rstrip(",;")
        cells = _cells(text or line.strip("# \t"))  # a heading may be a comment
        heads = [re.split(r"[\s_(\[]", cell.lower())[0] for cell in cells]
        if not listed and 2 < len(cells) <= (99 if text else 3) and {"r", "z"} <= set(heads):
            if re.search(r"(?<![a-z])[cm]m\b", line):
                raise InputError(f"{KEY} {path}, line {number}: give R and z in metres")
            R, z = heads.index("r"), heads.index("z")
            named = [i for i, head in enumerate(heads) if head in ("channel", "name")]
            order = [*named, min({0, 1, 2} - {R, z})][0], R, z
        elif text:
            try:
                name, R_text, z_text = (cells[i] for i in order) if order else cells
                listed.append((name, (float(R_text), float(z_text))))
            except (ValueError, IndexError):
                raise InputError(
                    f"{KEY} {path}, line {number}: write a channel, R and z in metres"
                ) from None
    if not listed:
        raise InputError(f"{KEY} {path} lists no channel: write lines of a channel, R and z")
    return listed


def _cells(line: str) -> list[str]:
    between = "," if "," in line else r"[;\s]+(?![(\[\s])"  # a unit stays with its heading
    return [cell.strip(' "\t') for cell in re.split(between, line)]
