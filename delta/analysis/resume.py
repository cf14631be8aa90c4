"""Finds the run to resume, checks that the config fits it, and waits for its last processor."""

import logging
import time
from contextlib import suppress
from itertools import chain, count
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from delta.config.settings import Config
from delta.config.source_settings import SELECTING_KEYS
from delta.errors import InputError, StoreError
from delta.model.messages import Header
from delta.runtime.stop import Stop
from delta.storage import Store
from delta.storage.record import Record, RunReference, State, require_run_id
from delta.transport.legacy.identity import identifies_samples

log = logging.getLogger(__name__)

# These keys decide what the results are, or how they are stored, so a resume cannot change them.
FIXED_KEYS = (
    *("preprocess", "stft", "precision", "analysis", "source.bad_channels", "source.mask_bad"),
    *("source.normalise", "storage.backend", "storage.datastore", "processor.batch_mb"),
)
# These decide which of a stored run's samples `reanalyze` takes. A stream's header has them.
SELECTION_KEYS = tuple(f"source.{key}" for key in SELECTING_KEYS)
# How long to wait for a running processor, which may have been told to stop and be finishing.
HAND_OVER_WITHIN_S = 5.0
# A processor whose process cannot be seen from here counts as dead after this long with no update.
SILENT_FOR_S = 30.0
POLL_EVERY_S = 0.2


def find_run_to_resume(
    store: Store, run_id: str | None, config: Config, origin: RunReference | None = None
) -> Record | None:
    """Return the record of the run with this id, or None if the run is new.

    Raise an error if the store cannot be written, or if the config differs from the run's.
    `origin` is the stored run that is being analysed again, or None for a stream.
    """
    if run_id is not None:
        require_run_id(run_id)
    store.require_writable()
    if run_id is None or not store.has(run_id):
        return None
    if run_id not in store.run_ids():
        raise store.name_taken_error(run_id)
    record = _record_to_resume(store, run_id)
    _require_same_origin(record, origin)
    old = msgspec.to_builtins(record.settings)
    new = msgspec.to_builtins(config)
    for key in (*FIXED_KEYS, *SELECTION_KEYS) if origin else FIXED_KEYS:
        if difference := _first_difference(key, _value_at(old, key), _value_at(new, key)):
            raise _cannot_resume_error(record, f"was begun with {difference}")
    if list(old["senders"]) != list(new["senders"]):
        raise _cannot_resume_error(
            record, f"has the senders {list(old['senders'])}, not {list(new['senders'])}"
        )
    if None not in (config.shot, record.header.shot) and config.shot != record.header.shot:
        raise _cannot_resume_error(record, f"is of shot {record.header.shot}, not {config.shot}")
    return record


def find_unfinished_run(store: Store, header: Header) -> str | None:
    """Return the id of an unfinished run that holds part of this same stream, if there is one."""
    for run_id in reversed(store.run_ids()):
        with suppress(StoreError):  # The run is of a newer release, or is being deleted.
            is_unfinished = store.state(run_id).status != "complete"
            if is_unfinished and _is_stream_of(store, _record_to_resume(store, run_id), header):
                return run_id
    return None


def header_with_ledger_checksums(store: Store, record: Record) -> Header:
    """Return a run's header, with the ledger's checksum for each chunk that it lists none for.

    That is every chunk of a run of format 1 or of the original Delta's stream, and otherwise those
    that could not be read when the run began.
    """
    header = record.header
    has_one_version = header.timebase.is_live and identifies_samples(header)
    if has_one_version or not store.keeps_ledger:
        return header
    entries = store.entries(record.run_id)

    def completed(header: Header, checksums: dict[int, str | None]) -> Header:
        n_chunks = max(checksums, default=-1) + 1
        return header.with_checksums([checksums.get(chunk) for chunk in range(n_chunks)])

    if not header.parts:
        return completed(header, {entry.chunk: entry.checksum for entry in entries})
    parts = {}
    for name, part in header.parts.items():
        shares = {entry.chunk: entry.sender_samples.get(name) for entry in entries}
        parts[name] = completed(part, {i: share.checksum for i, share in shares.items() if share})
    return replace(header, parts=parts)


def require_same_source(store: Store, record: Record, header: Header) -> None:
    """Raise InputError unless the header is that of the stream with which the run was begun."""
    begun_with = header_with_ledger_checksums(store, record)
    if not begun_with.is_same_source(header):
        raise _cannot_resume_error(
            record, f"is of another source ({begun_with.describe_difference(header)})"
        )


def wait_until_free(store: Store, run_id: str, stop: Stop) -> State:
    """Wait until no processor is writing a run, and return the run's last state.

    Raise InputError if another processor is alive and goes on writing it.
    """
    state = store.state(run_id)
    first_state = state
    started = time.monotonic()
    if not _is_free(state):
        log.info("run %s has a processor, %s; waiting to see if it lives", run_id, state.processor)
    while not _is_free(state):
        waited_s = time.monotonic() - started
        # The silence is timed by our clock, because the other machine's clock may differ.
        if state == first_state and waited_s > SILENT_FOR_S:
            break
        if state != first_state and waited_s > HAND_OVER_WITHIN_S:
            raise InputError(
                f"run {run_id} is being written by {state.processor}: end that processor, "
                "or choose another --run-id"
            )
        stop.wait(seconds=POLL_EVERY_S)
        state = store.state(run_id)
    return state


def _record_to_resume(store: Store, run_id: str) -> Record:
    """Return a run's record under this id. That of a copied or renamed run has its earlier id."""
    return replace(store.record(run_id), run_id=run_id)


def _is_stream_of(store: Store, record: Record, header: Header) -> bool:
    """Return whether a run was made from the stream with this header, and not by `reanalyze`."""
    return (
        record.origin is None
        and record.header.is_same_source(header)  # This spares reading most ledgers.
        and header_with_ledger_checksums(store, record).is_same_source(header)
    )


def _require_same_origin(record: Record, origin: RunReference | None) -> None:
    """Raise InputError unless a run was made from this stored run, or with None from a stream."""
    made_from = record.origin
    if made_from is None:
        if origin:
            raise InputError(
                f"run {record.run_id} exists and was made from a stream: choose another --run-id"
            )
    elif origin is None:
        raise InputError(
            f"run {record.run_id} exists and was made from run {made_from.run_id}: resume it with "
            "reanalyze, or choose another --run-id"
        )
    elif origin.started != made_from.started:
        other = "another run named" if origin.run_id == made_from.run_id else "run"
        raise _cannot_resume_error(
            record, f"was made from {other} {made_from.run_id} in {made_from.store}"
        )


def _is_free(state: State) -> bool:
    return state.status != "running" or state.processor.is_known_dead


def _cannot_resume_error(record: Record, cause: str) -> InputError:
    return InputError(
        f"run {record.run_id} exists and {cause}: resume it as it was, or choose another --run-id"
    )


def _value_at(document: Any, key: str) -> Any:
    """Return the value of a dotted key, such as "source.normalise", in nested dictionaries."""
    for part in key.split("."):
        document = document[part]
    return document


def _first_difference(key: str, old: Any, new: Any) -> str | None:
    """Describe the first difference between two values of a config key, or return None."""
    if isinstance(old, dict) and isinstance(new, dict):
        inner = [(f"{key}.{name}", old.get(name), new.get(name)) for name in old | new]
    elif key in ("analysis", "preprocess") and len(old) == len(new):
        inner = [(f"{key}[{i}]", *both) for i, both in enumerate(zip(old, new, strict=True))]
    elif key == "analysis":
        return f"{len(old)} analyses, not {len(new)}"
    else:
        old_text = msgspec.json.encode(old).decode()
        new_text = msgspec.json.encode(new).decode()
        return None if old_text == new_text else f"{key} {old_text}, not {new_text}"
    return next(filter(None, (_first_difference(*each) for each in inner)), None)


def find_run_for_shot(
    store: Store, header: Header, diagnostic: str | None = None
) -> tuple[str, Record | None]:
    """Return the id and the record of the run that holds this stream, or a free id and None.

    The ids that are tried are the shot number, and then that number with -2, -3 and so on. The name
    of a further `diagnostic` follows the number.
    """
    stem = "live" if header.shot is None else str(header.shot)
    stem += f"-{diagnostic}" if diagnostic else ""
    run_ids = store.run_ids()
    for run_id in chain([stem], (f"{stem}-{number}" for number in count(2))):
        if not store.has(run_id):
            break
        if run_id not in run_ids:  # Something that is not a run has this name.
            continue
        with suppress(StoreError):  # The run is of a newer release, or is being deleted.
            record = _record_to_resume(store, run_id)
            if _is_stream_of(store, record, header):
                return run_id, record
    return run_id, None


def copy_result_settings(other: Config, config: Config) -> Config:
    """Return `config` with the values of `other` for every key that decides the results."""
    for key in FIXED_KEYS:
        section, _, name = key.rpartition(".")
        if not section:
            config = replace(config, **{name: getattr(other, name)})
        elif section != "storage":
            changed = replace(getattr(config, section), **{name: attrgetter(key)(other)})
            config = replace(config, **{section: changed})
    return config
