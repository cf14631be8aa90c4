"""How a processor comes by its run: a new one, or one that it resumes."""

import logging
import os

from msgspec.structs import replace

from delta.analysis.resume import (
    find_run_to_resume,
    find_unfinished_run,
    require_same_source,
    wait_until_free,
)
from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.formatting import format_chunk_count
from delta.model.messages import Header
from delta.processor.job import Job
from delta.processor.run_record import new_record
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.joined_header import join_headers
from delta.storage import Store
from delta.storage.record import Record, State
from delta.transport.chunk_receiver import ChunkReceiver
from delta.transport.legacy.identity import identifies_samples

log = logging.getLogger(__name__)


def check(config: Config, store: Store, run_id: str | None) -> tuple[Record | None, Header | None]:
    """Refuses what can be refused before connecting.

    Returns the run to resume, and the header of the source if that can be seen from here.
    """
    check_config(config)
    record, visible = find_run_to_resume(store, run_id, config), _whole_from_here(config)
    if visible and record is None:
        plan_shot(config, visible).require_room(store)
    # Of a run that is not complete the stream has the last word: this file need not be its source.
    if visible and record and is_complete(store, record) and not record.header.timebase.is_live:
        require_same_source(record, visible)
    return record, visible


def is_complete(store: Store, record: Record) -> bool:
    return store.state(record.run_id).status == "complete"


def is_sent_once(header: Header, receiver: ChunkReceiver) -> bool:
    """A live producer does not keep what has been acked."""
    return header.timebase.is_live and receiver.sender_drops_acked


def with_shot(header: Header, config: Config) -> Header:
    return replace(header, shot=config.shot) if header.shot is None else header


def compare(header: Header, visible: Header | None) -> None:
    if visible and header.parts:
        for name, part in header.parts.items():
            compare(part, visible.parts[name])
    elif visible and header.settings == visible.settings and header.identity != visible.identity:
        log.warning(
            "the stream's samples are not those of the %s that is here: it may come from a spool "
            "or a stream file that was left earlier",
            visible.source,
        )


def run_begun_with(
    header: Header, receiver: ChunkReceiver, store: Store, run_id: str | None, config: Config
) -> Record | None:
    """The run to resume though it was not named, since a new one would split a live stream."""
    if (begun := find_unfinished_run(store, header)) is None:
        return None
    may_be_another = run_id is not None and not identifies_samples(header)
    if may_be_another or not is_sent_once(header, receiver):
        log.info("run %s has part of this source, and --run-id %s would resume it", begun, begun)
        return None
    if run_id is not None:
        raise InputError(
            f"run {begun} has part of this live stream, which cannot be sent again: "
            f"go on with --run-id {begun}"
        )
    return find_run_to_resume(store, begun, config)


def begin(job: Job, config: Config) -> Record:
    shot, store, record = job.shot, job.store, new_record(job, config)
    shot.require_room(store)
    store.create(record, State.now("running"))
    timebase = shot.header.timebase
    size = f"{format_chunk_count(timebase.n_chunks)}, {shot.size_in_words()} of results"
    where = f"into {store}" if store.keeps_arrays else "discarded by the null store"
    log.info("run %s: %s, %s", job.run_id, "a live stream" if timebase.is_live else size, where)
    return record


def resume(job: Job, stop: Stop) -> tuple[Record, int]:
    store, run_id = job.store, job.run_id
    while True:
        attempt = wait_until_free(store, run_id, stop).attempt + 1
        stored = {entry.chunk for entry in store.entries(run_id) if entry.fate == "stored"}
        job.shot.require_room(store, stored)
        if store.take_over(run_id, State.now("running", None, attempt)):
            log.info(
                "run %s: resuming in %s, with %s stored",
                run_id,
                store,
                format_chunk_count(len(stored)),
            )
            return store.record(run_id), attempt


def confirm(record: Record, receiver: ChunkReceiver) -> None:
    """The processor that completed the run may have died before it told its sender."""
    log.info("run %s is complete already", record.run_id)
    everything = ChunkSet.below(record.n_chunks)
    receiver.expect(record.header, lambda: everything, record.end)
    for _ in receiver.chunks():  # there are none, but an archive may still take some
        pass
    receiver.finish()


def _whole_from_here(config: Config) -> Header | None:
    if not config.senders:
        return header_from_here(config)
    parts = {own.sender or "": header_from_here(own) for own in sender_configs(config)}
    seen = {name: header for name, header in parts.items() if header}
    return join_headers(seen) if len(seen) == len(parts) else None


def header_from_here(config: Config) -> Header | None:
    if not os.path.isfile(config.source.path):  # noqa: PTH113  (often it is at the experiment alone)
        return None
    try:
        with open_source(config) as source:
            return source.header_with_identity()
    except InputError as error:
        log.warning("the config is checked once the stream starts, since %s", error)
        return None
