"""The undelivered chunks in a live stream's spool: where they are, and how a sender gets them."""

from contextlib import suppress
from pathlib import Path

from delta.config.hops import stream_name_prefix
from delta.config.settings import Config
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.transport.sender import ChunkSupplier
from delta.transport.spool import HEADER, Spool

LENGTH_FILE = "length"

# The run's ledger gives these reasons for an early end, and for a chunk that cannot be sent.
NOT_CLOSED_REASON = "the producer ended without closing its stream"
CHUNK_GONE_REASON = (
    "the producer no longer has the samples: a receiver has acked them, or they were lost in a kill"
)


def spool_folder(config: Config, stream_id: str) -> Path:
    """Return the folder in which the live stream with this id spools its chunks."""
    return Path(config.spool.path, f"{stream_name_prefix(config)}.live-{stream_id}")


def find_spools(config: Config, *, of_any_shot: bool = False) -> list[Path]:
    """Return the spool folders of the config's undelivered live streams, the oldest first.

    Sorting by name gives that order, because a stream's id starts with the time.
    """
    prefix = spool_folder(config, "")
    folders = sorted(path.parent for path in prefix.parent.glob(f"*.live-*/{HEADER}"))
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
            file.write(b"%20d" % n_samples)


def infer_end(spool: Spool) -> End:
    """Return an end message for a spooled stream whose sender process could not write one.

    The stream reaches to its recorded length or to its last spooled chunk, whichever is later.
    """
    assert spool.header
    n_samples = 0
    with suppress(OSError, ValueError):
        n_samples = int((spool.folder / LENGTH_FILE).read_bytes())
    if spool.chunks and (last := spool.get(spool.chunks.extent - 1)):
        n_samples = max(n_samples, last.chunk.first_sample + last.chunk.n_samples)
    return End.of(spool.header.timebase.with_length(n_samples), [], NOT_CLOSED_REASON)


class Backlog(ChunkSupplier):
    """Supplies a sender with the chunks in a spool, and deletes each one when it is acked.

    Attributes
    ----------
    end : End or None
        The stream's end message, or None while more chunks may come.
    acked : ChunkSet
        The chunks that the receiver has, by its latest message.
    """

    def __init__(self, spool: Spool, end: End | None) -> None:
        super().__init__()
        self._spool = spool
        self.header = spool.header
        self.end = end
        self.acked = NO_CHUNKS

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return the oldest chunk that is not in `covered`, else the end, or None before the end.

        `covered` holds the chunks that the receiver has or that are in flight. The end lists every
        other chunk as a gap.
        """
        # The end is read first. Otherwise a last chunk could come after the search and be missed.
        end = self.end
        if chunk_data := self._next_chunk(covered):
            return chunk_data
        if end is None or self.header is None:
            return None
        if covered.extent > end.n_chunks:  # An inferred end may fall short of what was delivered.
            n_samples = covered.extent * self.header.timebase.chunk_size
            end = End(covered.extent, n_samples, end.gaps, end.reason)
        return self._spool.end_with_gaps(end, covered, CHUNK_GONE_REASON)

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

    def _next_chunk(self, covered: ChunkSet) -> ChunkData | None:
        """Read the oldest intact chunk that is not in `covered`, or return None."""
        while unsent := self._spool.chunks - covered:
            # The spool discards a chunk that it finds corrupt, so the loop moves on.
            if chunk_data := self._spool.get(unsent.first):
                return chunk_data
        return None
