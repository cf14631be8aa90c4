"""Which signals a config's `source` asks for: KSTAR's ECEI, DIII-D's, or a list of nodes."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from delta.config.server_settings import node_path
from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.exported import OFFSET_WINDOW_S
from delta.sources.kstar.grid import COLUMNS, ROWS, as_ranges, channel_name, grid_channels
from delta.sources.kstar.positions import positions
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import MAX_SHOT, EvaluationError, Pulse, Session
from delta.sources.mdsplus.signals import Signal

log = logging.getLogger(__name__)

MAX_RANGES = 12


class Diagnostic(ABC):
    """The signals of one shot that a source is to read.

    Attributes
    ----------
    tree
        The tree whose current shot is the machine's.
    pulse
        The tree and the shot to open, or None if the signals are in no tree.
    title
        What messages call the signals.
    time_unit
        The unit of the times if the server states none, or None if that is not known.
    offset_window_s
        A time without plasma for a radiometer's offsets, or None for any other diagnostic.
    """

    tree: str
    title: str
    time_unit: str | None = None
    offset_window_s: tuple[float, float] | None = None

    def __init__(self, settings: SourceSettings, shot: int) -> None:
        self._settings = settings
        self.shot = shot
        self.pulse: Pulse | None = Pulse(self.tree, shot)

    @abstractmethod
    def layout(self) -> Channels:
        """Return all the channels, without their positions."""

    @abstractmethod
    def signal(self, channel: str) -> Signal:
        """Return the signal of a channel."""

    def signals(self) -> list[Signal]:
        """Return the signals of the channels in `source.channels`."""
        layout = self.layout()
        rows = layout.select(self._settings.channels, "source.channels")
        return [self.signal(layout.streamed[row].name) for row in rows]

    def describe(self, pool: ConnectionPool) -> tuple[Channels, dict[str, Any]]:
        """Return all the channels with their positions, and the shot's attributes."""
        return self.layout(), {}

    def remark_on_absent(self, causes: dict[Signal, str], n_wanted: int) -> str:
        """Return a remark on the signals without samples, or raise InputError if all are needed.

        `causes` completes a sentence about each of them.
        """
        signal, cause = next(iter(causes.items()))
        others = f", and {len(causes) - 1} more have no samples" if len(causes) > 1 else ""
        raise InputError(
            f"the node {signal.tdi} {cause}{others}: check source.nodes and the shot number"
        )


class NodeList(Diagnostic):
    """The nodes in `source.nodes`. A channel has its node's name without the backslash."""

    def __init__(self, settings: SourceSettings, shot: int) -> None:
        self.tree = self.title = (settings.tree or "").upper()
        super().__init__(settings, shot)
        self._paths = {name.lstrip("\\.:"): node_path(name) for name in settings.nodes}
        self._names = [name.lstrip("\\.:") for name in settings.nodes]

    def layout(self) -> Channels:
        """Return the nodes as a line of channels, which may also be named with the backslash."""
        return Channels(Channels.in_a_line(self._names).streamed, prefixes=["\\"])

    def signal(self, channel: str) -> Signal:
        """Return the signal of a channel."""
        return Signal(channel, self._paths[channel])


class _Ecei(Diagnostic):
    """An ECEI camera. It is read even if some of its channels have no samples."""

    def __init__(self, settings: SourceSettings, shot: int) -> None:
        super().__init__(settings, shot)
        self.device = (settings.device or "").upper()
        self.title = f"ECEI {self.device}"

    def remark_on_absent(self, causes: dict[Signal, str], n_wanted: int) -> str:
        """Return a remark on the channels without samples, unless that is all of them."""
        signal, cause = next(iter(causes.items()))
        if len(causes) == n_wanted:
            others = ", like all the others" if n_wanted > 1 else ""
            raise InputError(
                f"channel {signal.channel}, {signal.tdi}, {cause}{others}: check source.device, "
                "source.channels and the shot number"
            )
        listed = _listed([signal.channel for signal in causes])
        return (
            f"{len(causes)} of {n_wanted} channels have no samples on the server, and are left "
            f"out: {listed} ({signal.tdi} {cause})"
        )


class KstarEcei(_Ecei):
    """One of KSTAR's ECEI devices, as it is stored after shot 35000."""

    time_unit = "s"
    offset_window_s = OFFSET_WINDOW_S

    def __init__(self, settings: SourceSettings, shot: int) -> None:
        self.tree = (settings.tree or "ECEI").upper()
        super().__init__(settings, shot)

    def layout(self) -> Channels:
        """Return the 24 x 8 channels."""
        unknown = np.full((ROWS, COLUMNS), np.nan)
        return grid_channels(self.device, _names(range(ROWS)), unknown, unknown)

    def signal(self, channel: str) -> Signal:
        """Return the signal of a channel."""
        return Signal(channel, f"\\ECEI_{self.device}{channel}:FOO")

    def describe(self, pool: ConnectionPool) -> tuple[Channels, dict[str, Any]]:
        """Read the device's settings, and compute the positions from them."""
        prefix = f"\\{self.tree}::TOP.ECEI_{self.device}:{self.device}_"
        nodes = {
            "TFcurrent": f"\\{self.tree}::TOP:ECEI_I_TF",
            "HarmNum": f"{prefix}MODE",
            "LoFreq": f"{prefix}LOFREQ",
            "LensFocus": f"{prefix}LENSFOCUS",
            "LensZoom": f"{prefix}LENSZOOM",
        }
        values = pool.run_all(partial(_ask_setting, node=node) for node in nodes.values())
        stored = {key: value for key, value in zip(nodes, values, strict=True) if value is not None}
        if isinstance(mode := stored.get("HarmNum"), str) and mode.strip()[:1].isalpha():
            stored["Mode"] = stored.pop("HarmNum")
        attributes = Attributes.read(stored, self._settings.attributes, self.title)
        R, z = positions(self.device, self.shot, attributes)
        if np.isnan(R + z).any():
            missing = ", ".join(attributes.missing_position_keys())
            log.warning(
                "%s: channel positions are not known without %s: give source.attributes or "
                "source.positions if you need them",
                self.title,
                f"a usable {missing}" if missing else f"the optics of shot {self.shot}",
            )
        channels = grid_channels(self.device, _names(range(ROWS)), R, z)
        return channels, {**attributes, "device": self.device}


class DiiidEcei(_Ecei):
    """One of DIII-D's two ECEI arrays, whose signals are in PTDATA and not in a tree."""

    time_unit = "ms"
    offset_window_s = (-0.04, -0.01)
    ROWS = range(2, 22)

    def __init__(self, settings: SourceSettings, shot: int) -> None:
        self.tree = (settings.tree or "D3D").upper()
        super().__init__(settings, shot)
        self.pulse = None

    def layout(self) -> Channels:
        """Return the 20 x 8 channels, from 0301 to 2208."""
        cells = [(row, column) for row in self.ROWS for column in range(COLUMNS)]
        channels = [Channel(channel_name(*cell), *cell) for cell in cells]
        return Channels(channels, prefixes=[self.device])

    def signal(self, channel: str) -> Signal:
        """Return the signal of a channel."""
        return Signal(channel, f'ptdata2("{self.device}{channel}",{self.shot})')

    def describe(self, pool: ConnectionPool) -> tuple[Channels, dict[str, Any]]:
        """Return the channels, whose positions only `source.positions` can give."""
        return self.layout(), {"device": self.device}


DIAGNOSTICS: dict[str | None, type[Diagnostic]] = {
    None: NodeList,
    "kstar_ecei": KstarEcei,
    "diiid_ecei": DiiidEcei,
}


def diagnostic_for(settings: SourceSettings, shot: int | None) -> Diagnostic:
    """Return the signals that the settings ask for in a shot, or raise InputError."""
    if shot is None:
        raise InputError('no shot is given: add "shot", or --shot N')
    # To a server, 0 is the current shot and -1 the model, so a resume could read another.
    if not 0 < shot <= MAX_SHOT:
        raise InputError(f"shot {shot} is not a recorded shot: give its number, or use --watch")
    return DIAGNOSTICS[settings.diagnostic](settings, shot)


def _ask_setting(session: Session, node: str) -> Any:
    """Return a node's value, or None if it has none."""
    try:
        return session.get(f"data({node})")
    except EvaluationError as error:
        if error.code not in ("TreeNNF", "TreeNODATA"):
            log.warning("%s is left out: %s", node, error)
        return None


def _names(rows: range) -> set[str]:
    return {channel_name(row, column) for row in rows for column in range(COLUMNS)}


def _listed(names: Collection[str]) -> str:
    ranges = as_ranges(names).split(", ")
    return ", ".join(ranges[:MAX_RANGES] + ["..."] * (len(ranges) > MAX_RANGES))
