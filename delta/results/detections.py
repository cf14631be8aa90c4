"""Read the modes and events that are stored with a run, if they are still up to date."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from delta.errors import DamageError
from delta.model.formatting import format_count
from delta.physics.events.event_list import EVENTS_VERSION, EventList
from delta.physics.modes import METHOD_VERSION, ModeList
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.storage.derived import Detections, ledger_checksum, read_detections
from delta.storage.overview import Basis

METHOD = f"modes {METHOD_VERSION}, events {EVENTS_VERSION}"
# Each kind of event in the singular and the plural.
EVENT_NOUNS = {
    "sawtooth": ("sawtooth", "sawteeth"),
    "elm": ("ELM", "ELMs"),
    "crash": ("crash", "crashes"),
}


class ModesAndEvents(NamedTuple):
    """All that the two searches find in a run."""

    modes: ModeList
    events: EventList

    @classmethod
    def decode(cls, detections: Detections) -> "ModesAndEvents":
        """Return what is in detections of the present `METHOD`."""
        return cls(
            msgspec.json.decode(detections.modes, type=ModeList),
            msgspec.json.decode(detections.events, type=EventList),
        )


def basis_of(snapshot: RunSnapshot) -> Basis:
    """Return what a search of this snapshot would rest on."""
    ledger = ledger_checksum(snapshot.record, snapshot.entries.values())
    return Basis(
        METHOD, f"{ledger} {snapshot.attachment.identity}" if snapshot.attachment else ledger
    )


def read_stored(snapshot: RunSnapshot) -> ModesAndEvents | None:
    """Return a run's stored modes and events, or None if they are absent or out of date.

    If they are damaged, this warns and returns None, since they can be found again.
    """
    try:
        detections = read_detections(snapshot.store, snapshot.run_id, snapshot.record)
    except DamageError as error:
        warn_user(f"the stored modes and events are not used, because {error}")
        return None
    if detections is None or detections.basis != basis_of(snapshot):
        return None
    return ModesAndEvents.decode(detections)


def count_events(counts: Mapping[str, int]) -> list[str]:
    """Return a phrase such as "7 sawteeth" for each kind of event that occurs."""
    return [format_count(counts[kind], *EVENT_NOUNS[kind]) for kind in counts if counts[kind]]
