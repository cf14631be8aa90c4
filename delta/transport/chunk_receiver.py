"""The interface through which the processor reads one hop, or the joined hops of many senders."""

from collections.abc import Iterator, Mapping
from typing import Protocol, Self

from delta.model.messages import ChunkData, End, Header
from delta.transport.accounting import DurableChunks, Sharing


class ChunkReceiver(Protocol):
    """A source of chunks that have to be acked.

    Call `connect` to learn of a new stream, `expect` it, `ack` each of `chunks`, and `finish`.
    To resume a stream whose header is known, leave out `connect`.
    """

    @property
    def end(self) -> End | None:
        """The stream's end, if it has come. A stream of known length needs one only for gaps."""

    @property
    def sender_drops_acked(self) -> bool:
        """Whether an acked chunk of a live stream can never be had again."""

    @property
    def sender_keeps_unacked(self) -> bool:
        """Whether a chunk that was received but not acked is sent again after a restart."""

    def connect(self) -> Header:
        """Wait for a sender, however late it starts, and return its stream's header."""

    def require_archivable(self, header: Header) -> None:
        """Raise InputError if the hop's archive already holds another stream."""

    def expect(
        self,
        header: Header,
        have: DurableChunks,
        end: End | None = None,
        waiting: int = 0,
        *,
        is_strict: bool = True,
        stored_without: Mapping[int, list[str]] | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """Say which stream is wanted, and how much of it is here already.

        Parameters
        ----------
        header
            The stream's header, from `connect` or from an earlier attempt.
        have
            A function that returns the chunks that are durable here. Any thread may call it.
        end
            The stream's end, if an earlier attempt has received it.
        waiting
            How many chunks may stay unacked until other chunks have come.
        is_strict
            If true, a first sender with another stream is an error, and the gaps in `end` are
            looked for again. If false, that sender is turned away like any later one.
        stored_without
            For each chunk that is stored without some of several senders, their names.
        sharing
            What the other receivers do, if there are any. `have` includes their chunks.
        """

    def chunks(self) -> Iterator[ChunkData]:
        """Yield each missing chunk once, in any order. The next one overwrites its samples."""

    def ack(self, index: int) -> None:
        """Acknowledge a chunk once it is durable. Any thread may call this."""

    def finish(self, failure: str | None = None) -> None:
        """Let the sender leave. `failure` tells it of chunks that could not be processed."""

    def __enter__(self) -> Self: ...

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None: ...
