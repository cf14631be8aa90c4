"""What is known of a run when it starts, and its state since."""

import secrets
import time
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.model.messages import End, Header, Versioned
from delta.model.names import NAME_PATTERN, NAME_RULE
from delta.model.output import Coordinate, Output
from delta.model.segments import Segmenting
from delta.runtime.machine import Process
from delta.storage.ledger import Entry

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
    segmenting: Segmenting
    summary: list[Output]
    summary_segmenting: Segmenting
    # The share of the power that the filters pass, at each of the summary's frequencies.
    passed: list[float] | None = None
    keeps_arrays: bool
    end: End | None = None  # of a live stream, once it has come

    @property
    def n_chunks(self) -> int:
        return self.header.timebase.n_chunks

    @property
    def settings(self) -> Config:
        return msgspec.convert(self.config, Config)

    @property
    def kept(self) -> list[Output]:
        return [*self.outputs, *self.summary] if self.keeps_arrays else []

    def covering(self, entries: Iterable[Entry]) -> "Record":
        """A live run's ledger runs ahead of its record."""
        timebase = self.header.timebase
        n_chunks = max((entry.chunk + 1 for entry in entries), default=0)
        if not timebase.is_live or n_chunks <= self.n_chunks:
            return self
        return replace(self, header=self.header.with_length(n_chunks * timebase.chunk_size))

    def segmenting_of(self, output: Output) -> Segmenting:
        return self.summary_segmenting if output in self.summary else self.segmenting

    def segments(self, output: Output) -> list[int]:
        """For each chunk."""
        count = self.segmenting_of(output).count
        return [count(span.n_samples) for span in self.header.timebase.chunks()]

    def coordinates(self, output: Output) -> dict[str, Coordinate]:
        coordinates, segments = output.coordinates(self.header.channels), self.segments(output)
        coordinates["time"] = ("time", np.array(self.header.timebase.centres()), {"units": "s"})
        coordinates["segments"] = ("time", np.array(segments, int), {})
        if output.kind == "coherence":
            levels = list(map(cache(self.segmenting.significance), segments))
            coordinates["significance"] = ("time", np.array(levels, float), {})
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
