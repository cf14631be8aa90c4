"""What a live stream has in its spool, as a sender takes it."""

from contextlib import suppress
from pathlib import Path

from delta.config.hops import stream_stem
from delta.config.settings import Config
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.transport.sender import ChunkSupplier
from delta.transport.spool import HEADER, Spool

LENGTH = "length"
KILLED = "the producer ended without closing its stream"
GONE = (
    "the producer no longer has the samples: a receiver has acked them, or they were lost in a kill"
)


def spool_folder(config: Config, mark: str) -> Path:
    return Path(config.spool.path, f"{stream_stem(config)}.live-{mark}")


def spools_left(config: Config, *, of_any_shot: bool = False) -> list[Path]:
    """Oldest first, since a mark starts with the time."""
    own = spool_folder(config, "")
    found = sorted(path.parent for path in own.parent.glob(f"*.live-*/{HEADER}"))
    return [folder for folder in found if of_any_shot or folder.name.startswith(own.name)]


def note_length(spool: Spool, n_samples: int) -> None:
    """So that, should the courier be killed too, the chunks lost with it can be named."""
    with suppress(OSError):
        (path := spool.folder / LENGTH).touch()
        with path.open("r+b") as file:  # over the last, so that no kill leaves it empty
            file.write(b"%20d" % n_samples)


def presumed_end(spool: Spool) -> End:
    """Of a stream whose courier could not write one."""
    assert spool.header
    timebase, n_samples = spool.header.timebase, 0
    with suppress(OSError, ValueError):
        n_samples = int((spool.folder / LENGTH).read_bytes())
    if spool.chunks and (last := spool.get(spool.chunks.extent - 1)):
        n_samples = max(n_samples, last.chunk.first_sample + last.chunk.n_samples)
    return End.of(timebase.with_length(n_samples), [], KILLED)


class Backlog(ChunkSupplier):
    def __init__(self, spool: Spool, end: End | None) -> None:
        super().__init__()
        self._spool, self.header, self.end = spool, spool.header, end
        self.have = NO_CHUNKS

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        end = self.end  # first, so that no chunk can slip in between
        if chunk_data := self._next_chunk(covered):
            return chunk_data
        if end is None or self.header is None:
            return None
        timebase = self.header.timebase
        if covered.extent > end.n_chunks:  # a presumed end may fall short
            end = End(covered.extent, covered.extent * timebase.chunk_size, end.gaps, end.reason)
        return self._spool.end_with_gaps(end, covered, GONE)

    def make_room_for(self, waiting: int) -> None:
        self._spool.min_chunks = waiting + 1

    def resume(self, have: ChunkSet) -> None:
        self.have = have
        self._spool.discard(have)

    def ack(self, index: int) -> None:
        self.resume(self.have | ChunkSet.of(index))

    def _next_chunk(self, covered: ChunkSet) -> ChunkData | None:
        while left := self._spool.chunks - covered:
            if chunk_data := self._spool.get(left.first):
                return chunk_data
        return None
