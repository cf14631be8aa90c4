"""What a live stream has in its spool, as a sender takes it."""

import logging
from contextlib import suppress
from pathlib import Path

from delta.chunkset import NO_CHUNKS, ChunkSet
from delta.config.hops import stream_stem
from delta.config.settings import Config
from delta.messages import End, Gap, Parcel
from delta.transport import Supply
from delta.transport.spool import HEADER, Spool

log = logging.getLogger(__name__)

LENGTH = "length"
KILLED = "the producer ended without closing its stream"
GONE = "the producer no longer has it: it went to an earlier run, or was lost with the producer"


def spool_folder(config: Config, mark: str) -> Path:
    return Path(config.spool.path, f"{stream_stem(config)}.live-{mark}")


def spools_left(config: Config) -> list[Path]:
    """Oldest first, since a mark starts with the time."""
    pattern = spool_folder(config, "")
    found = pattern.parent.glob(f"*/{HEADER}")
    return sorted(path.parent for path in found if path.parent.name.startswith(pattern.name))


def note_length(spool: Spool, n_samples: int) -> None:
    """So that, should the courier be killed too, the chunks lost with it can be named."""
    with suppress(OSError), (spool.folder / LENGTH).open("a+b") as file:
        file.truncate(0)
        file.write(b"%d" % n_samples)


def presumed_end(spool: Spool) -> End:
    """Of a stream whose courier could not write one."""
    assert spool.header
    timebase, n_samples = spool.header.timebase, 0
    with suppress(OSError, ValueError):
        n_samples = int((spool.folder / LENGTH).read_bytes())
    if spool.held and (last := spool.get(spool.held.extent - 1)):
        n_samples = max(n_samples, last.chunk.first_sample + last.chunk.n_samples)
    return End.of(timebase.with_length(n_samples), [], KILLED)


class Backlog(Supply):
    def __init__(self, spool: Spool, end: End | None) -> None:
        super().__init__()
        self._spool, self.header, self.end = spool, spool.header, end
        self.have = NO_CHUNKS

    def next(self, covered: ChunkSet) -> Parcel | End | None:
        end = self.end  # first, so that no chunk can slip in between
        if parcel := self._next_chunk(covered):
            return parcel
        if end is None or self.header is None:
            return None
        timebase = self.header.timebase
        if covered.extent > end.n_chunks:  # a presumed end may fall short
            end = End(covered.extent, covered.extent * timebase.chunk_size, end.gaps, end.reason)
        gone = ChunkSet.below(end.n_chunks) - covered - end.lost
        gaps = [*end.gaps, Gap(gone.ranges(), GONE)] if gone else end.gaps
        return End(end.n_chunks, end.n_samples, gaps, end.reason)

    def resume(self, have: ChunkSet) -> None:
        self.have = have
        self._spool.discard(have)

    def ack(self, index: int) -> None:
        self.resume(self.have | ChunkSet.of(index))

    def _next_chunk(self, covered: ChunkSet) -> Parcel | None:
        while left := self._spool.held - covered:
            if parcel := self._spool.get(left.first):
                return parcel
        return None
