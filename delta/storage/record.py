"""What is known of a run when it starts, and its state since."""

import secrets
import time
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from delta.config.settings import NAME_PATTERN, NAME_RULE
from delta.errors import InputError, StoreError
from delta.machine import Process
from delta.messages import Header, Versioned
from delta.storage.output import Coordinate, Output

FORMAT_VERSION = 1

HEARTBEAT_EVERY_S = 10.0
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

    def coordinates(self, output: Output) -> dict[str, Coordinate]:
        coordinates = output.coordinates(self.header.channels.names)
        coordinates["time"] = ("time", np.array(self.header.timebase.centres()), {"units": "s"})
        coordinates["segments"] = ("time", np.array(self.segments), {})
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

    @classmethod
    def now(cls, status: Status, reason: str | None = None) -> "State":
        return cls(status, reason, time.time(), Process.this())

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
