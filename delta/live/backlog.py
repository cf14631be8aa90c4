"""The undelivered chunks in a live stream's spool: where they are, and how a sender gets them."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from delta.config.hops import stream_name_prefix
from delta.config.settings import Config
from delta.model.checksums import add_checksum
from delta.model.chunkset import MAX_CHUNKS, NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, MalformedError
from delta.model.stored_messages import decode_stored
from delta.transport.message_files import read_small_file
from delta.transport.sender import ChunkSupplier
from delta.transport.sending_order import read_oldest
from delta.transport.spool import Spool

if TYPE_CHECKING:
    from delta.triage.ranking import LiveRanking

log = logging.getLogger(__name__)

LENGTH_FILE = "length"

# The run's ledger gives these reasons for an early end, and for a chunk that cannot be sent.
NOT_CLOSED_REASON = "the producer ended without closing its stream"
ACKED_OR = "the producer no longer has the samples: a receiver has acked them, or"
CHUNK_GONE_REASON = f"{ACKED_OR} they were lost in a kill"


class _Length(Struct):
    """The JSON object in the file `length`."""

    n_samples: int


def spool_folder(config: Config, stream_id: str) -> Path:
    """Return the folder in which the live stream with this id spools its chunks."""
    return Path(config.spool.path, f"{stream_name_prefix(config)}.live-{stream_id}")


def find_spools(config: Config, *, of_any_shot: bool = False) -> list[Path]:
    """Return the spool folders of the config's undelivered live streams, the oldest first.

    Sorting by name gives that order, because a stream's id starts with the time.
    """
    prefix = spool_folder(config, "")
    files = (
        *prefix.parent.glob("*.live-*/header*.json"),
        *prefix.parent.glob("*.live-*/*.samples"),
    )
    folders = sorted({path.parent for path in files})
    return [folder for folder in folders if of_any_shot or folder.name.startswith(prefix.name)]


def record_length(spool: Spool, n_samples: int) -> None:
    """Write the stream's length so far into the spool, or do nothing if the disk refuses.

    If the sender process is killed with the producer, this tells which chunks were lost.
    """
    path = spool.folder / LENGTH_FILE
    with suppress(OSError):
        path.touch()
        # The file is overwritten and never truncated, so that a kill cannot leave it empty.
        with path.open("r+b") as file:
            file.write(add_checksum(b'{"n_samples":%20d}' % n_samples))


def infer_end(spool: Spool) -> End:
    """Return an end message for a spooled stream whose sender process could not write one.

    The stream reaches to its recorded length or to its last spooled chunk, whichever is later.
    """
    reason = spool.end_damage or NOT_CLOSED_REASON
    try:
        return spool.end_after_last_chunk(reason, _read_length(spool))
    except MalformedError as error:
        damage = f"{spool.folder / LENGTH_FILE} is damaged ({error})"
        log.warning("%s", damage)
        return spool.end_after_last_chunk(f"{reason}; later chunks may be lost, since {damage}")


def _read_length(spool: Spool) -> int:
    """Return the recorded length, or 0 if there is none. Raise MalformedError if it is damaged."""
    assert spool.header
    try:
        data = read_small_file(spool.folder / LENGTH_FILE, max_bytes=100)
    except OSError:
        return 0
    if not data:  # A kill came just after the file was made.
        return 0
    if spool.header.version == 1 and data.strip().isdigit():
        n_samples = int(data)
    else:
        n_samples = decode_stored(data, _Length, is_required=True).n_samples
    if n_samples > MAX_CHUNKS * spool.header.timebase.chunk_size:
        raise MalformedError("no stream is that long")
    return n_samples


class Backlog(ChunkSupplier):
    """Supplies a sender with the chunks in a spool, and deletes each one when it is acked.

    Attributes
    ----------
    end : End or None
        The stream's end message, or None while more chunks may come.
    acked : ChunkSet
        The chunks that the receiver has, by its latest message.
    """

    def __init__(self, spool: Spool, end: End | None, triaged: Config | None = None) -> None:
        """Take the spool. `triaged` is a config with `triage`, which ranks the chunks that wait."""
        super().__init__()
        self._triaged = triaged
        self._ranking: LiveRanking | None = None
        self._spool = spool
        self.header = spool.header
        self.end = end
        self.acked = NO_CHUNKS
        self._gone_reason = CHUNK_GONE_REASON

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return the next chunk that is not in `covered`, else the end, or None before the end.

        `covered` holds the chunks that the receiver has or that are in flight. The end lists every
        other chunk as a gap.
        """
        # The end is read first. Otherwise a last chunk could come after the search and be missed.
        end = self.end
        if chunk_data := self._next_chunk(covered):
            return chunk_data
        if end is None or self.header is None:
            return None
        return self._spool.end_with_gaps(end, covered, self._gone_reason)

    def make_room_for(self, waiting: int) -> None:
        """Let the spool exceed its limit to hold the `waiting` + 1 chunks that precede an ack."""
        self._spool.min_chunks = waiting + 1

    def resume(self, have: ChunkSet) -> None:
        """Record which chunks the receiver has, and delete them from the spool."""
        self.acked = have
        self._spool.discard(have)

    def ack(self, index: int) -> None:
        """Record that the receiver has one more chunk, and delete it from the spool."""
        self.resume(self.acked | ChunkSet.of(index))

    def close(self) -> None:
        """Close the score, and the `wakeup` event."""
        if self._ranking:
            self._ranking.close()
        super().close()

    def _next_chunk(self, covered: ChunkSet) -> ChunkData | None:
        """Read the oldest or the best intact chunk that is not in `covered`, or return None."""
        if self._triaged and self.header and not self._ranking:
            from delta.triage.ranking import LiveRanking

            self._ranking = LiveRanking(self._triaged, self.header)
        pick = self._ranking.pick if self._ranking else read_oldest
        while unsent := self._waiting() - covered:
            # A chunk that turns out to be corrupt waits no longer, so the loop moves on.
            if chunk_data := pick(unsent, self._read):
                return chunk_data
        return None

    def _waiting(self) -> ChunkSet:
        return self._spool.chunks

    def _read(self, index: int) -> ChunkData | None:
        return self._spool.get(index)
