"""`delta.open_stream`: its arguments, checked before anything starts."""

import logging
import math
import os
import secrets
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, DTypeLike

from delta.analysis.shot_plan import check_at_sender
from delta.config.hops import hops
from delta.config.loading import ConfigFile, config_from
from delta.config.senders import config_for_sender, require_one_sender
from delta.config.settings import Config
from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.live.backlog import spool_folder, spools_left
from delta.live.sender_process import SenderConfig
from delta.live.stream import Stream
from delta.model.channels import MAX_CHANNELS, Channels
from delta.model.messages import Header
from delta.model.timebase import Timebase
from delta.placement.affinity import report_placement
from delta.runtime.files import require_writable_folder
from delta.sources.base import finite_or_none, stream_dtype

log = logging.getLogger(__name__)

MAX_BUFFER_MB = 1e6


def open_stream(
    config: str | os.PathLike[str] | Mapping[str, Any],
    fs: float,
    channels: Sequence[str] | int,
    *,
    shot: int | None = None,
    sender: str | int | None = None,
    start_s: float = 0.0,
    R: ArrayLike | None = None,
    z: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    buffer_mb: float = 256.0,
    linger_s: float | None = 10.0,
) -> Stream:
    """A live producer, in place of the generator. Use it in a `with` block, and `write` to it.

    `config` is a config file, or its content. `channels` are names, or a count. `fs` is in Hz, and
    `R` and `z` in m. Without a `dtype`, samples travel in the type of the first block. Closing
    waits up to `linger_s` for the delivery, or for ever if that is None, and leaves the rest in
    the spool for the command `flush`. `sender` says which of the config's `senders` this is.
    """
    settings = _load(config, shot)
    settings = settings if sender is None else config_for_sender(settings, str(sender))
    require_one_sender(settings, "open_stream sender=NAME")
    _require("fs", fs, "the sample rate in Hz", lambda: fs > 0)
    _require("start_s", start_s, "the first sample's time in s", lambda: True)
    _require("buffer_mb", buffer_mb, "a size in MB", lambda: 0 < buffer_mb <= MAX_BUFFER_MB)
    if linger_s is not None:
        _require("linger_s", linger_s, "a time in s, or None", lambda: linger_s >= 0)
    size, mark = settings.source.chunk_size, f"{time.time_ns() // 10**6}-{secrets.token_hex(4)}"
    header = Header(
        identity=f"live-{mark}",
        shot=settings.shot,
        source="a live producer",
        sender=settings.sender,
        channels=_channels(channels, R, z),
        timebase=Timebase.live(float(fs), size, float(start_s)),
        dtype=_dtype(dtype),
        settings=SourceSettings(kind="live", chunk_size=size).as_streamed(),
        placement=report_placement("generator", settings.placement.generator),
    )
    check_at_sender(settings, header)
    require_writable_folder(Path(settings.spool.path), "spool.path")
    for folder in spools_left(settings):
        log.warning("%s holds an earlier stream: send it with the command flush", folder)
    hop = hops(settings)[0]
    if not hop.spec.has_header:
        raise InputError(
            f'protocol "{hop.settings.protocol}" cannot carry a live stream: '
            "remove transport.protocol"
        )
    orders = SenderConfig(
        producer=os.getpid(),
        header=header,
        hop=replace(hop, settings=replace(hop.settings, redial_s=None)),  # while the producer lives
        spool=str(spool_folder(settings, mark)),
        max_bytes=settings.spool.max_gb * 1e9,
        linger_s=None if linger_s is None else float(linger_s),
    )
    file = os.fspath(config) if isinstance(config, str | os.PathLike) else "FILE"
    flush = f"python -m delta flush --config {shlex.quote(file)}" + (
        f" --shot {shot}" if shot is not None else ""
    )
    flush += f" --sender {settings.sender}" if settings.sender else ""
    return Stream(orders, int(buffer_mb * 1e6), flush, is_typed=dtype is not None)


def _load(config: str | os.PathLike[str] | Mapping[str, Any], shot: int | None) -> Config:
    shot = int(shot) if isinstance(shot, Integral) else shot
    if isinstance(config, str | os.PathLike):
        return ConfigFile(Path(config), shot=shot).load(may_be_live=True)
    if not isinstance(config, Mapping):
        raise InputError(f"config cannot be {type(config).__name__}: give a file's path or a dict")
    document = _plain(config) | ({} if shot is None else {"shot": shot})
    return config_from(document, Path.cwd(), may_be_live=True)


def _plain(value: Any) -> Any:
    """A copy, with paths and NumPy's numbers as a file would give them."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _require(name: str, value: object, meaning: str, is_allowed: Callable[[], bool]) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and is_allowed()):
        raise InputError(f"{name} cannot be {value!r}: give {meaning}")


def _channels(channels: Sequence[str] | int, R: ArrayLike | None, z: ArrayLike | None) -> Channels:
    names: Any = range(int(channels)) if isinstance(channels, Integral) else channels
    if isinstance(names, str) or not (hasattr(names, "__len__") and 0 < len(names) <= MAX_CHANNELS):
        raise InputError(f"channels must be a list of 1 to {MAX_CHANNELS} names, or their count")

    def per_channel(key: str, values: ArrayLike | None) -> list[float | None] | None:
        if values is None:
            return None
        array = np.asarray(values)
        if array.shape != (len(names),) or array.dtype.kind not in "iuf":
            raise InputError(f"{key} must be {len(names)} numbers: give one for each channel")
        return finite_or_none(array)

    return Channels.in_a_line(list(map(str, names)), per_channel("R", R), per_channel("z", z))


def _dtype(dtype: DTypeLike | None) -> str:
    try:
        return stream_dtype(np.dtype(np.int8 if dtype is None else dtype))
    except (TypeError, InputError):
        raise InputError(f"dtype cannot be {dtype!r}: give an integer or real type") from None
