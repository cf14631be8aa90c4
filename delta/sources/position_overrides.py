"""The setting `source.positions`, which overrides the channel positions that a file gives."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from delta.config.documents import MAX_CONFIG_BYTES, read_text
from delta.errors import InputError
from delta.model.channels import Channels
from delta.runtime.files import require_expanded
from delta.sources.conventions.channels import MAX_POSITION_M

Positions = Mapping[str, tuple[float, float]]

KEY = "source.positions"
MAX_COLUMNS = 99


def override_positions(channels: Channels, positions: str | Positions | None) -> Channels:
    """Return the channels with the given positions in place of those that they had.

    `positions` is a text file's path, or (R, z) in metres by channel name. A channel that is not
    listed keeps its position.
    """
    if positions is None:
        return channels
    all_channels = Channels(channels.streamed + channels.omitted, [], channels.prefixes)
    overrides: dict[str, tuple[float, float]] = {}
    listed = _read_table(Path(positions)) if isinstance(positions, str) else list(positions.items())
    for name, position in listed:
        rows = all_channels.select(name, KEY)
        if len(rows) > 1 or all_channels.names[rows[0]] in overrides:
            raise InputError(f"{KEY}: {name!r} is a range, or is listed twice: list each once")
        if not all(abs(value) < MAX_POSITION_M or math.isnan(value) for value in position):
            raise InputError(f"{KEY}: {name} is at {list(position)}: give R and z in metres")
        overrides[all_channels.names[rows[0]]] = position
    streamed = [
        replace(channel, **_position_fields(*overrides[channel.name]))
        if channel.name in overrides
        else channel
        for channel in channels.streamed
    ]
    return replace(channels, streamed=streamed)


def with_toroidal_angles(channels: Channels, phi: Mapping[str, float]) -> Channels:
    """Return the channels with the toroidal angles in degrees that `source.phi` gives them."""
    all_channels = Channels(channels.streamed + channels.omitted, [], channels.prefixes)
    angles = {}
    for name, angle in phi.items():
        for row in all_channels.select(name, "source.phi"):
            if (channel := all_channels.names[row]) in angles:
                raise InputError(f"source.phi has {channel} twice: list each channel once")
            angles[channel] = {"phi": angle}
    if len(phi) > 2 and 0 < max(map(abs, phi.values())) <= 2 * math.pi + 0.01:
        raise InputError("source.phi has no angle above 2 pi: give degrees, and not radians")
    return channels.with_changes(angles) if angles else channels


def _position_fields(R: float, z: float) -> dict[str, float | None]:
    return {key: None if math.isnan(value) else value for key, value in (("R", R), ("z", z))}


def _read_table(path: Path) -> list[tuple[str, tuple[float, float]]]:
    """Read a text file with a name, R and z on each line. A heading may give another order."""
    require_expanded(path, KEY)
    try:
        lines = read_text(path, MAX_CONFIG_BYTES).splitlines()
    except InputError as error:
        raise InputError(f"{KEY} {path}: {error}") from None
    listed: list[tuple[str, tuple[float, float]]] = []
    order = None
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip().rstrip(",;")
        # A comment may be the heading, but only if it has no more than the three columns.
        cells = _split_cells(text or line.strip("# \t"))
        max_columns = MAX_COLUMNS if text else 3
        titles = [re.split(r"[\s_(\[]", cell.lower())[0] for cell in cells]
        if not listed and 2 < len(cells) <= max_columns and {"r", "z"} <= set(titles):
            if re.search(r"(?<![a-z])[cm]m\b", line):
                raise InputError(f"{KEY} {path}, line {number}: give R and z in metres")
            R = titles.index("r")
            z = titles.index("z")
            named = [i for i, title in enumerate(titles) if title in ("channel", "name")]
            name_column = named[0] if named else min({0, 1, 2} - {R, z})
            order = name_column, R, z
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


def _split_cells(line: str) -> list[str]:
    separator = "," if "," in line else r"[;\s]+(?![(\[\s])"  # A unit stays with its heading.
    return [cell.strip(' "\t') for cell in re.split(separator, line)]
