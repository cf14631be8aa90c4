"""The JSON objects that a store keeps, each with its checksum: records, states and entries."""

from typing import TypeVar

import msgspec

from delta.model.checksums import add_checksum, remove_checksum

T = TypeVar("T")


def encode_document(value: msgspec.Struct) -> bytes:
    """Return a struct as JSON with a checksum, which a reader of format 1 ignores."""
    return add_checksum(msgspec.json.encode(value))


def decode_document(data: bytes, kind: type[T], *, is_checked: bool = False) -> T:
    """Return the struct that `encode_document` was given, or raise msgspec.DecodeError.

    A checksum must match if there is one. With `is_checked`, there must be one.
    """
    document = remove_checksum(data, is_required=is_checked)
    try:
        return msgspec.json.decode(document, type=kind)
    except (UnicodeError, RecursionError) as error:
        raise msgspec.DecodeError(f"JSON is malformed: {error}") from None
