"""Make and store the documents that are derived from a run: its overview, modes and events."""

from collections import Counter
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from delta.config.section import Interval
from delta.errors import DamageError
from delta.model.formatting import format_count, join_words
from delta.physics.modes import Mode
from delta.results.detections import EVENT_NOUNS, ModesAndEvents, basis_of, count_events
from delta.results.events import find_events
from delta.results.health import RunHealth
from delta.results.modes.search import find_modes
from delta.results.search_processes import search_processes
from delta.results.snapshot import RunSnapshot
from delta.storage import Store, derived
from delta.storage.damage import RunChecker
from delta.storage.documents import encode_document
from delta.storage.ledger import count_fates
from delta.storage.overview import Basis, Found, Overview


def derive_documents(store: Store, run_id: str, *, should_detect: bool) -> str | None:
    """Bring the documents of a run that has ended up to date. No reader may call this.

    Return what was found, in words, or None if no search was made. Nothing is written to a run of
    format 1, which must stay as its release wrote it.
    """
    if not store.keeps_documents:
        return None
    checker = RunChecker.read(store, run_id)
    record = checker.record
    if checker.state.status == "running" or not (record.has_checksums and record.keeps_arrays):
        return None
    snapshot = RunSnapshot(store, run_id, record, dict(checker.entries))
    basis = basis_of(snapshot)
    stored = found = None
    with suppress(DamageError):  # Both documents are then written again.
        stored = derived.read_overview(store, run_id, record)
        detections = derived.read_detections(store, run_id, record)
        if stored and stored.found and detections and detections.basis == stored.found.basis:
            found = stored.found if detections.basis == basis else None
    overview = replace(_overview_of(checker), found=found)
    if overview != stored:
        store.put_document(run_id, derived.OVERVIEW, encode_document(overview))
    if found or not should_detect:
        return None

    with search_processes(snapshot):
        modes, events = find_modes(snapshot), find_events(snapshot)
    encoded = (msgspec.Raw(msgspec.json.encode(each)) for each in (modes, events))
    detections = derived.Detections(record.started, basis, *encoded)
    # Decoding refuses a NaN now, and not whenever the run is read.
    found = _in_brief(ModesAndEvents.decode(detections), basis)
    store.put_document(run_id, derived.DETECTIONS, encode_document(detections))
    store.put_document(run_id, derived.OVERVIEW, encode_document(replace(overview, found=found)))
    return _in_words(found)


def _overview_of(checker: RunChecker) -> Overview:
    """Return a run's overview without its modes and events, or raise DamageError."""
    record = checker.record
    # The inventory comes first, so that all that it lists is then seen to be sound.
    inventory = checker.store.inventory(checker.run_id, checker.outputs)
    health = RunHealth.of(checker)
    if health.findings or checker.state.is_lost:
        raise DamageError(f"the run's status is {health.describe()}")
    return Overview(
        started=record.started,
        shot=record.header.shot,
        analyses=[output.name for output in record.outputs],
        keeps_samples=record.samples is not None,
        holder=record.holder,
        counts=count_fates(checker.entries.values(), record.n_chunks),
        state=checker.state,
        inventory=inventory,
    )


def _in_brief(found: ModesAndEvents, basis: Basis) -> Found:
    modes = [mode for mode in found.modes.modes if mode.label == "mode"]
    counts = Counter[str](event.kind for event in found.events.events)
    locking_times = (mode.locked_at for mode in modes if mode.locked_at is not None)
    return Found(
        basis,
        n_modes=len(modes),
        bands_hz=_joined_bands(modes),
        strongest_hz=modes[0].frequency if modes else None,
        locked_at_s=min(locking_times, default=None),
        events={kind: counts[kind] for kind in EVENT_NOUNS},
    )


def _joined_bands(modes: list[Mode]) -> list[Interval]:
    bands: list[Interval] = []
    for low_hz, high_hz in sorted((mode.lowest_hz, mode.highest_hz) for mode in modes):
        if bands and low_hz <= bands[-1][1]:
            bands[-1] = bands[-1][0], max(bands[-1][1], high_hz)
        else:
            bands.append((low_hz, high_hz))
    return bands


def _in_words(found: Found) -> str:
    modes = "no mode"
    if found.strongest_hz is not None:
        which = "the strongest at" if found.n_modes > 1 else "at"
        locking = "" if found.locked_at_s is None else f"; locking at {found.locked_at_s:.3f} s"
        frequency = f"{found.strongest_hz / 1e3:.3g} kHz"
        modes = f"{format_count(found.n_modes, 'mode')} ({which} {frequency}{locking})"
    return join_words([modes, *(count_events(found.events) or ["no event"])])
