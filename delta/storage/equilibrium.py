"""Keeps an equilibrium with a run: a document for each time, and one that lists them.

The list is written last, and the others are named by their checksums. So a reader sees either the
old equilibrium or the new one. A long series would not fit one of MongoDB's documents.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct

from delta.errors import DamageError, InputError
from delta.model.checksums import checksum
from delta.model.flux_map import FluxMap
from delta.storage.base import Damage, Store
from delta.storage.documents import decode_document, encode_document
from delta.storage.record import Record

EQUILIBRIUM = "equilibrium"

Content = TypeVar("Content", bound=Struct)


class Attachment(Struct, frozen=True):
    """The equilibrium of the run that began at `started`.

    Attributes
    ----------
    maps
        The checksum of each time's flux map, which is also part of its document's name.
    positions
        The corrected R in m of each channel that has one, by name. It is empty unless asked for.
    origin
        The version of the config's files or tree that it came from, or empty if it was attached.
    """

    started: float
    maps: tuple[str, ...]
    positions: dict[str, float] = {}
    origin: str = ""

    @property
    def identity(self) -> str:
        """A checksum of all that results depend on."""
        return checksum(msgspec.json.encode([self.maps, self.positions]))


def write_equilibrium(
    store: Store,
    run_id: str,
    record: Record,
    maps: Sequence[FluxMap],
    positions: Mapping[str, float],
    origin: str,
) -> None:
    """Store flux maps with a run, in place of any that it has."""
    if not store.keeps_documents:
        raise InputError(f"{store} cannot keep an equilibrium: give it as equilibrium= in Python")
    earlier = None
    with suppress(DamageError):
        earlier = read_attachment(store, run_id, record)
    keys = []
    for content in map(encode_document, maps):
        keys.append(checksum(content))
        store.put_document(run_id, _name_of(keys[-1]), content)
    attachment = Attachment(record.started, tuple(keys), dict(positions), origin)
    store.put_document(run_id, EQUILIBRIUM, encode_document(attachment))
    for key in set(earlier.maps if earlier else ()) - set(keys):
        store.put_document(run_id, _name_of(key), None)


def read_attachment(store: Store, run_id: str, record: Record) -> Attachment | None:
    """Return the list of a run's flux maps, or None if it has none. Raise DamageError."""
    content = store.get_document(run_id, EQUILIBRIUM) if store.keeps_documents else None
    if content is None:
        return None
    attachment = _decode(store, run_id, EQUILIBRIUM, content, Attachment)
    # Otherwise it is that of a deleted run with the same name.
    return attachment if attachment.started == record.started else None


def read_maps(store: Store, run_id: str, attachment: Attachment) -> list[FluxMap]:
    """Return the flux maps that are listed, or raise DamageError."""
    names = map(_name_of, attachment.maps)
    return [_decode(store, run_id, n, store.get_document(run_id, n), FluxMap) for n in names]


def find_damage(store: Store, run_id: str, record: Record) -> list[Damage]:
    """Return what is wrong with a run's equilibrium. No resume can repair that."""
    try:
        if attachment := read_attachment(store, run_id, record):
            read_maps(store, run_id, attachment)
    except DamageError as error:
        if error.damage is None:
            raise
        return [Damage(*error.damage)]
    return []


def _name_of(key: str) -> str:
    return f"{EQUILIBRIUM}-{key}"


def _decode(
    store: Store, run_id: str, name: str, content: bytes | None, kind: type[Content]
) -> Content:
    fault = "it is missing" if content is None else "its end is missing"
    if content and content.endswith(b"}"):
        try:
            return decode_document(content, kind, is_checked=True)
        except msgspec.DecodeError as decode_error:
            fault = str(decode_error)
    damage = Damage(store.locate_document(run_id, name), fault)
    error = DamageError(f"the equilibrium of run {run_id} is damaged ({damage}): attach it again")
    error.damage = damage
    raise error
