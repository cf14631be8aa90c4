"""The checksum of a block of bytes, and JSON objects that carry their own."""

import re

import msgspec
from xxhash import xxh3_64_hexdigest

CHECKSUM_PATTERN = re.compile(r"[0-9a-f]{16}")
# The checksum is an object's last field, so that any JSON reader still opens the file.
_FIELD = b',"xxh3":"%s"}'
_FIELD_PATTERN = re.compile(_FIELD % b"(.{16})", re.DOTALL)
_FIELD_BYTES = len(_FIELD % bytes(16))


class ChecksumError(msgspec.DecodeError):
    """A JSON object is not as it was written. The message follows the name of its file."""


def checksum(data: bytes | memoryview, seed: int = 0) -> str:
    """Return the 64-bit XXH3 hash of `data` as 16 hexadecimal digits."""
    return xxh3_64_hexdigest(data, seed)


def add_checksum(document: bytes) -> bytes:
    """Return a JSON object, which must not be empty, with its checksum as a last field `xxh3`."""
    return document[:-1] + _FIELD % checksum(document).encode()


def remove_checksum(document: bytes, *, is_required: bool = True) -> bytes:
    """Return the JSON object that was given to `add_checksum`, or raise ChecksumError.

    Format 1 has no checksums. Without `is_required`, an object that has none is returned as it is.
    """
    document = document.rstrip()
    field = _FIELD_PATTERN.fullmatch(document[-_FIELD_BYTES:])
    if field is None:
        if is_required:
            raise ChecksumError("its checksum is missing")
        return document
    original = document[:-_FIELD_BYTES] + b"}"
    if checksum(original).encode() != field[1]:
        raise ChecksumError("its checksum does not match")
    return original
