"""Whether a run id names a run that this config may go on with, and who may write it."""

import logging
import time
from contextlib import suppress
from itertools import chain, count
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.model.messages import Header
from delta.runtime.stop import Stop
from delta.storage import Store
from delta.storage.record import Record, State, require_run_id

log = logging.getLogger(__name__)

# What shapes the results, or how they are stored.
FIXED_KEYS = (
    *("preprocess", "stft", "precision", "analysis", "source.bad_channels", "source.mask_bad"),
    *("source.normalise", "storage.backend", "storage.datastore", "processor.batch_mb"),
)
HAND_OVER_WITHIN_S = 5.0  # a processor that has just been told to stop is still finishing
SILENT_FOR_S = 30.0  # after which one whose death cannot be seen from here is taken for dead
LOOK_EVERY_S = 0.2


def find_run_to_resume(store: Store, run_id: str | None, config: Config) -> Record | None:
    """The run to resume, if there is one. Refuses a store or a config that cannot serve."""
    if run_id is not None:
        require_run_id(run_id)
    store.require_writable()
    if run_id is None or not store.has(run_id):
        return None
    if run_id not in store.run_ids():
        raise store.name_taken_error(run_id)
    record = store.record(run_id)
    then, now = map(msgspec.to_builtins, (record.settings, config))
    for key in FIXED_KEYS:
        if difference := _difference(key, _at(then, key), _at(now, key)):
            raise _refusal(record, f"was begun with {difference}")
    if list(then["senders"]) != list(now["senders"]):
        raise _refusal(
            record, f"has the senders {list(then['senders'])}, not {list(now['senders'])}"
        )
    if None not in (config.shot, record.header.shot) and config.shot != record.header.shot:
        raise _refusal(record, f"is of shot {record.header.shot}, not {config.shot}")
    return record


def find_unfinished_run(store: Store, header: Header) -> str | None:
    """One that has part of this very stream."""
    for run_id in reversed(store.run_ids()):
        with suppress(StoreError):  # of a newer release, or being deleted
            is_unfinished = store.state(run_id).status != "complete"
            if is_unfinished and store.record(run_id).header.identity == header.identity:
                return run_id
    return None


def require_same_source(record: Record, header: Header) -> None:
    if header.identity != record.header.identity:
        raise _refusal(
            record, f"is of another source ({record.header.describe_difference(header)})"
        )


def wait_until_free(store: Store, run_id: str, stop: Stop) -> State:
    """The last state of a run that no processor is writing."""
    first = state = store.state(run_id)
    started = time.monotonic()
    if not _is_free(state):
        log.info("run %s has a processor, %s; waiting to see if it lives", run_id, state.processor)
    while not _is_free(state):
        waited_s = time.monotonic() - started
        if state == first and waited_s > SILENT_FOR_S:  # by our clock, which its own need not match
            break
        if state != first and waited_s > HAND_OVER_WITHIN_S:
            raise InputError(
                f"run {run_id} is being written by {state.processor}: end that processor, "
                "or choose another --run-id"
            )
        stop.wait(seconds=LOOK_EVERY_S)
        state = store.state(run_id)
    return state


def _is_free(state: State) -> bool:
    return state.status != "running" or state.processor.is_known_dead


def _refusal(record: Record, cause: str) -> InputError:
    return InputError(
        f"run {record.run_id} exists and {cause}: resume it as it was, or choose another --run-id"
    )


def _at(document: Any, key: str) -> Any:
    for part in key.split("."):
        document = document[part]
    return document


def _difference(key: str, then: Any, now: Any) -> str | None:
    """The first."""
    if isinstance(then, dict) and isinstance(now, dict):
        inner = [(f"{key}.{name}", then.get(name), now.get(name)) for name in then | now]
    elif key in ("analysis", "preprocess") and len(then) == len(now):
        inner = [(f"{key}[{i}]", *both) for i, both in enumerate(zip(then, now, strict=True))]
    elif key == "analysis":
        return f"{len(then)} analyses, not {len(now)}"
    else:
        then, now = (msgspec.json.encode(each).decode() for each in (then, now))
        return None if then == now else f"{key} {then}, not {now}"
    return next(filter(None, (_difference(*each) for each in inner)), None)


def find_run_for_shot(store: Store, header: Header) -> tuple[str, Record | None]:
    """The run that has this stream, or else a free id: the shot, then with -2 and so on."""
    stem, run_ids = "live" if header.shot is None else str(header.shot), store.run_ids()
    for run_id in chain([stem], (f"{stem}-{number}" for number in count(2))):
        if not store.has(run_id):
            break
        with suppress(StoreError):  # of a newer release, or being deleted
            if (
                run_id in run_ids
                and (record := store.record(run_id)).header.identity == header.identity
            ):
                return run_id, record
    return run_id, None


def copy_result_settings(other: Config, config: Config) -> Config:
    """The config, with the other's settings for all that shapes the results."""
    for key in FIXED_KEYS:
        section, _, name = key.rpartition(".")
        if not section:
            config = replace(config, **{name: getattr(other, name)})
        elif section != "storage":
            changed = replace(getattr(config, section), **{name: attrgetter(key)(other)})
            config = replace(config, **{section: changed})
    return config
