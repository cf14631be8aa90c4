"""`delta.open_stream`, which checks its arguments and then starts a live stream."""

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
from delta.live.backlog import find_spools, spool_folder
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
    """Open a stream through which this program sends samples, in place of the generator.

    Use the stream in a ``with`` block, and pass blocks of samples to `Stream.write`. A sender
    process in the background cuts them into chunks and sends them. The middleman and the processor
    may start before or after this call. The samples are analysed like those of an ``array`` source.

    Parameters
    ----------
    config : str, path or dict
        A config file, or its content as a dict, whose paths are relative to the working folder.
        Of the section ``source``, only ``chunk_size`` applies here, and ``bad_channels``,
        ``mask_bad`` and ``normalise`` at the processor. That section may be left out, but the
        command ``check`` needs ``"kind": "live"`` in it.
    fs : float
        The sample rate in Hz.
    channels : sequence of str, or int
        The channels' names, or their number. With a number, the names are "0", "1" and so on.
    shot : int, optional
        The shot number. The default is the config's.
    sender : str or int, optional
        Which of the config's ``senders`` this program is, if several feed one run.
    start_s : float, default 0
        The time of the first sample in s.
    R, z : array_like, optional
        Each channel's major radius and height in m. By default the positions are unknown.
    dtype : data-type, optional
        The integer or real type in which the samples travel. The default is the type of the first
        block. A block whose type it cannot hold is refused, with one exception: if `dtype` is given
        and real, wider real numbers are rounded to it.
    buffer_mb : float, default 256
        The size of the buffer in MB (10^6 bytes). It must hold at least two chunks. Chunks move to
        the spool on disk while the link is down or the buffer is more than half full.
    linger_s : float or None, default 10
        How long closing waits for the delivery, in s. None waits without a limit. What is not
        delivered by then stays in the spool, and the command ``flush`` sends it later.

    Returns
    -------
    Stream
        The open stream. Each one is a new source, so it cannot resume the run of an earlier one.

    Raises
    ------
    InputError
        If an argument or the config is wrong, or the spool's folder cannot be written.

    Examples
    --------
    This config writes the stream to HDF5 files, so that no processor has to be running. A file
    engine keeps one stream for each shot, so change the shot number to run the example again.

    >>> config = {"shot": 1, "source": {"chunk_size": 1000}, "transport": {"engine": "HDF5"}}
    >>> digitiser = np.random.default_rng(0).integers(-2048, 2048, (10, 3, 400), dtype=np.int16)
    >>> with delta.open_stream(config, fs=5e5, channels=["a", "b", "c"], linger_s=60) as stream:
    ...     for block in digitiser:  # Each block is shaped (channel, time).
    ...         stream.write(block)
    >>> stream.status.delivered
    4
    """
    settings = _load_config(config, shot)
    if sender is not None:
        settings = config_for_sender(settings, str(sender))
    require_one_sender(settings, "open_stream sender=NAME")
    _require_number("fs", fs, "the sample rate in Hz", lambda: fs > 0)
    _require_number("start_s", start_s, "the first sample's time in s", lambda: True)
    _require_number("buffer_mb", buffer_mb, "a size in MB", lambda: 0 < buffer_mb <= MAX_BUFFER_MB)
    if linger_s is not None:
        _require_number("linger_s", linger_s, "a time in s, or None", lambda: linger_s >= 0)
    chunk_size = settings.source.chunk_size
    # The id starts with the time in ms, so that spool folders sort by age.
    stream_id = f"{time.time_ns() // 10**6}-{secrets.token_hex(4)}"
    header = Header(
        identity=f"live-{stream_id}",
        shot=settings.shot,
        source="a live producer",
        sender=settings.sender,
        channels=_parse_channels(channels, R, z),
        timebase=Timebase.live(float(fs), chunk_size, float(start_s)),
        dtype=_parse_dtype(dtype),
        settings=SourceSettings(kind="live", chunk_size=chunk_size).as_streamed(),
        placement=report_placement("generator", settings.placement.generator),
    )
    check_at_sender(settings, header)
    if settings.transport.tolerance:
        raise InputError("transport.tolerance needs the noise of a whole shot: remove it")
    if settings.triage:
        from delta.triage.ranking import open_scorer

        open_scorer(settings, header).close()
    require_writable_folder(Path(settings.spool.path), "spool.path")
    for folder in find_spools(settings):
        log.warning("%s holds an earlier stream: send it with the command flush", folder)
    hop = hops(settings)[0]
    if not hop.spec.has_header:
        raise InputError(
            f'protocol "{hop.settings.protocol}" cannot carry a live stream: '
            "remove transport.protocol"
        )
    sender_config = SenderConfig(
        producer_pid=os.getpid(),
        header=header,
        # A lost receiver is awaited for as long as the producer lives.
        hop=replace(hop, settings=replace(hop.settings, redial_s=None)),
        spool_folder=str(spool_folder(settings, stream_id)),
        max_spool_bytes=settings.spool.max_gb * 1e9,
        linger_s=None if linger_s is None else float(linger_s),
        triaged=settings if settings.triage else None,
    )
    config_path = os.fspath(config) if isinstance(config, str | os.PathLike) else "FILE"
    flush_command = f"python -m delta flush --config {shlex.quote(config_path)}"
    if shot is not None:
        flush_command += f" --shot {shot}"
    if settings.sender:
        flush_command += f" --sender {settings.sender}"
    buffer_bytes = int(buffer_mb * 1e6)
    return Stream(sender_config, buffer_bytes, flush_command, is_dtype_given=dtype is not None)


def _load_config(config: str | os.PathLike[str] | Mapping[str, Any], shot: int | None) -> Config:
    """Load the config from a file or a dict. A `shot` that is given overrides the config's."""
    shot = int(shot) if isinstance(shot, Integral) else shot
    if isinstance(config, str | os.PathLike):
        return ConfigFile(Path(config), shot=shot).load(may_be_live=True)
    if not isinstance(config, Mapping):
        raise InputError(f"config cannot be {type(config).__name__}: give a file's path or a dict")
    document = _to_json_types(config) | ({} if shot is None else {"shot": shot})
    return config_from(document, Path.cwd(), may_be_live=True)


def _to_json_types(value: Any) -> Any:
    """Return a deep copy in which paths, tuples and NumPy's values have JSON's types."""
    if isinstance(value, Mapping):
        return {key: _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _require_number(name: str, value: object, meaning: str, is_allowed: Callable[[], bool]) -> None:
    """Raise InputError unless an argument is a finite number for which `is_allowed` holds."""
    if not (isinstance(value, Real) and math.isfinite(value) and is_allowed()):
        raise InputError(f"{name} cannot be {value!r}: give {meaning}")


def _parse_channels(
    channels: Sequence[str] | int, R: ArrayLike | None, z: ArrayLike | None
) -> Channels:
    """Check the channels' names or number and their positions, and return their description."""
    names: Any = range(int(channels)) if isinstance(channels, Integral) else channels
    if isinstance(names, str) or not (hasattr(names, "__len__") and 0 < len(names) <= MAX_CHANNELS):
        raise InputError(f"channels must be a list of 1 to {MAX_CHANNELS} names, or their count")

    def parse_positions(key: str, values: ArrayLike | None) -> list[float | None] | None:
        if values is None:
            return None
        array = np.asarray(values)
        if array.shape != (len(names),) or array.dtype.kind not in "iuf":
            raise InputError(f"{key} must be {len(names)} numbers: give one for each channel")
        return finite_or_none(array)

    return Channels.in_a_line(
        list(map(str, names)), parse_positions("R", R), parse_positions("z", z)
    )


def _parse_dtype(dtype: DTypeLike | None) -> str:
    """Check `dtype`, and return it as the header spells it.

    Until the first block sets the type, the narrowest one stands in, so that no size limit is
    exceeded too early.
    """
    try:
        return stream_dtype(np.dtype(np.int8 if dtype is None else dtype))
    except (TypeError, InputError):
        raise InputError(f"dtype cannot be {dtype!r}: give an integer or real type") from None
