"""What is known of a run when it starts, and its state since."""

import secrets
import time
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from delta.config.settings import NAME_PATTERN, NAME_RULE
from delta.errors import InputError, StoreError
from delta.machine import Process
from delta.messages import End, Header, Versioned
from delta.storage.ledger import Entry
from delta.storage.output import Coordinate, Output

FORMAT_VERSION = 1

HEARTBEAT_EVERY_S = 2.0
DEAD_AFTER_S = 120.0

Status = Literal["running", "complete", "incomplete", "failed"]


class Record(Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    run_id: str
    started: float  # Unix time
    header: Header
    config: dict[str, Any]  # without secrets
    software: dict[str, str]
    outputs: list[Output]
    keeps_arrays: bool
    # For each chunk.
    segments: list[int]
    significance: list[float | None]
    # Of a live stream alone: those two for a whole chunk, and the stream's end once it has come.
    whole_chunk: tuple[int, float | None] | None = None
    end: End | None = None

    def covering(self, entries: Iterable[Entry]) -> "Record":
        """A live run's ledger runs ahead of its record."""
        n_chunks = max((entry.chunk + 1 for entry in entries), default=0)
        if self.whole_chunk is None or (more := n_chunks - len(self.segments)) <= 0:
            return self
        return replace(
            self,
            header=self.header.with_length(n_chunks * self.header.timebase.chunk_size),
            segments=self.segments + [self.whole_chunk[0]] * more,
            significance=self.significance + [self.whole_chunk[1]] * more,
        )

    def coordinates(self, output: Output) -> dict[str, Coordinate]:
        coordinates = output.coordinates(self.header.channels.names)
        coordinates["time"] = ("time", np.array(self.header.timebase.centres()), {"units": "s"})
        coordinates["segments"] = ("time", np.array(self.segments, int), {})
        if output.kind == "coherence":
            coordinates["significance"] = ("time", np.array(self.significance, float), {})
        return coordinates


def decode_record(data: bytes | str, run_id: str) -> Record:
    version = msgspec.json.decode(data, type=Versioned).version
    if version != FORMAT_VERSION:
        raise StoreError(
            f"run {run_id} has format version {version} and this Delta reads version "
            f"{FORMAT_VERSION}: install a newer release"
        )
    return msgspec.json.decode(data, type=Record)


class State(Struct, frozen=True):
    status: Status
    reason: str | None
    updated: float  # Unix time
    processor: Process
    attempt: int = 0  # how often the run has been resumed. Only the latest attempt may write

    @classmethod
    def now(cls, status: Status, reason: str | None = None, attempt: int = 0) -> "State":
        return cls(status, reason, time.time(), Process.this(), attempt)

    @property
    def is_abandoned(self) -> bool:
        """A processor that was killed could not say so."""
        is_silent = time.time() - self.updated > DEAD_AFTER_S
        return self.status == "running" and (is_silent or self.processor.is_known_dead)


def new_run_id(shot: int | None) -> str:
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return stamp if shot is None else f"{shot}-{stamp}"


def require_run_id(run_id: str) -> None:
    if not NAME_PATTERN.fullmatch(run_id):
        raise InputError(f"{run_id!r} cannot be a run id: {NAME_RULE}")
