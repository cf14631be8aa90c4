"""A stream's messages as they are kept on a disk: JSON with a checksum. Format 1 has none."""

from typing import TypeVar

import msgspec

from delta.model import messages
from delta.model.checksums import ChecksumError, add_checksum, remove_checksum
from delta.model.messages import End, Header, MalformedError, Message

Content = TypeVar("Content", bound=msgspec.Struct)


def encode_stored(content: msgspec.Struct) -> bytes:
    """Return a message, or the content of any other small file, as JSON with a checksum."""
    return add_checksum(msgspec.json.encode(content))


def decode_stored(data: bytes, kind: type[Content], *, is_required: bool = False) -> Content:
    """Return the content of a small file, or raise MalformedError, whose text is only the cause.

    Unless the checksum `is_required`, `kind` must forbid unknown fields. A checksum whose own name
    is damaged is then not taken for an absent one.
    """
    try:
        return msgspec.json.decode(remove_checksum(data, is_required=is_required), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MalformedError(str(error)) from None


def decode_message(data: bytes, header: Header | None = None) -> Message:
    """Return a stored message, or raise MalformedError, whose text is only the cause.

    `header` is that of the message's stream, if it is known. An end must fit it, and must have a
    checksum unless the stream is of format 1. A chunk's message need not have one, because it is
    checked against the header and the samples.
    """
    try:
        plain = remove_checksum(data, is_required=False)
        message = messages.decode(plain)
    except ChecksumError as error:
        raise MalformedError(str(error)) from None
    except MalformedError as error:
        if plain != data.rstrip():  # Its checksum holds, so this is what its sender wrote.
            raise MalformedError(str(error).partition(": check what")[0]) from None
        raise MalformedError("it is not a message of Delta's") from None
    stream = message if isinstance(message, Header) else None
    if isinstance(message, End) and (stream := header) and not message.fits(stream.timebase):
        raise MalformedError("the stream's end does not fit its header")
    if stream and stream.version > 1 and plain == data.rstrip():
        raise MalformedError("its checksum is missing")
    return message
