"""The JSON files that hold a stream's header and its end, in a spool or beside a stream's files."""

from pathlib import Path
from typing import TypeVar

from delta.model.messages import End, Header, MalformedError
from delta.model.stored_messages import decode_message, encode_stored
from delta.runtime.files import write_durably

HEADER = "header.json"
END = "end.json"
MAX_FILE_BYTES = 2**24

Kind = TypeVar("Kind", Header, End)


def write_message(path: Path, message: Header | End) -> None:
    """Write a message durably, with its checksum."""
    write_durably(path, encode_stored(message))


def read_message(path: Path, kind: type[Kind], header: Header | None = None) -> Kind | None:
    """Return the message in a file, or None if there is no such file.

    Raise MalformedError if it is damaged. An end is checked against its stream's `header`.
    """
    try:
        message = decode_message(read_small_file(path), header)
        if not isinstance(message, kind):
            raise MalformedError("it holds another kind of message")
    except FileNotFoundError:
        return None
    except MalformedError as error:
        raise MalformedError(f"{path} is damaged ({error})") from None
    return message


def read_small_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return a file's content. Raise MalformedError if it is too long, or is not a plain file."""
    if path.stat().st_size > max_bytes:
        raise MalformedError("it is too long")
    if not path.is_file() and path.exists():
        raise MalformedError("it is not a plain file")
    return path.read_bytes()
