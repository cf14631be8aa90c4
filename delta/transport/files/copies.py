"""The second copies of a stream's header and end, which lie beside its steps. Format 1 has none.

They stand in for steps that are damaged. The end's copy also shows that the sender has finished.
"""

import logging
from contextlib import suppress
from pathlib import Path

from delta.model.messages import End, Header, MalformedError
from delta.transport.message_files import END, HEADER, Kind, read_message, write_message

log = logging.getLogger(__name__)


class MessageCopies:
    """Reads and writes the copies in one stream's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logged: set[str] = set()

    @property
    def has_header(self) -> bool:
        """Whether the header's copy is there, intact or not."""
        return (self._folder / HEADER).exists()

    @property
    def has_end(self) -> bool:
        """Whether the end's copy is there, intact or not."""
        return (self._folder / END).exists()

    def header(self) -> Header | None:
        """Return the header, or None if its copy is absent or damaged."""
        return self._read(HEADER, Header)

    def end(self, header: Header) -> End | None:
        """Return the end of the stream with this header, or None if it is absent or damaged."""
        return self._read(END, End, header)

    def write_header(self, header: Header) -> None:
        """Write the header's copy."""
        write_message(self._folder / HEADER, header)

    def write_end(self, end: End) -> None:
        """Write the end's copy, unless the disk refuses it. The stream is whole without it."""
        with suppress(OSError):
            write_message(self._folder / END, end)

    def remove_end(self) -> None:
        """Remove the end's copy, because a sender is about to add to the stream."""
        (self._folder / END).unlink(missing_ok=True)

    def _read(self, name: str, kind: type[Kind], header: Header | None = None) -> Kind | None:
        try:
            return read_message(self._folder / name, kind, header)
        except (OSError, MalformedError) as error:
            if name not in self._logged:
                log.warning("%s", error)
            self._logged.add(name)
            return None


def infer_end(header: Header, n_chunks_seen: int, damage: str) -> End:
    """Return the end of a stream that has lost its own to `damage`.

    A recorded shot's header gives its length. A live stream is cut after the last chunk seen.
    """
    timebase = header.timebase
    if not timebase.is_live:
        return End.of(timebase, [])
    reason = f"the stream's end is lost, and later chunks may be too: {damage}"
    return End.of(timebase.with_length(n_chunks_seen * timebase.chunk_size), [], reason)
