"""The messages on a network hop's control connection. docs/stream.md gives their order."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from delta.config.hop_settings import MAX_RECEIVERS, MAX_STREAMS
from delta.model.chunkset import Index, Ranges
from delta.model.messages import MAX_CHUNK_BYTES
from delta.transport.accounting import MAX_WINDOW, Resume
from delta.transport.secret import KEY_BYTES

# This limits a message until the handshake is over.
MAX_HANDSHAKE_BYTES = 4096
MAX_SHOWN_CHARACTERS = 2000
# A role of this version knows no `Hello` from a sender, so an `Abort` takes its place.
VERSION_BEFORE_TLS = 1

Shot = Annotated[int, Meta(ge=0, le=10**15)]


class Hello(Struct, frozen=True, tag="hello"):
    """Each end's first message, the receiver's first. If both have a secret, TLS starts after it.

    Every release can read it, and so can say which end must be upgraded.
    """

    version: Annotated[int, Meta(ge=1, le=10**6)]  # This is its version of the stream format.
    has_secret: bool = False


def hello_mismatch(*, sender: Hello, receiver: Hello) -> str | None:
    """Return an error text if two ends that have said these cannot talk to each other."""
    if sender.version != receiver.version:
        older = "sender" if sender.version < receiver.version else "receiver"
        return (
            f"the {older} is of an older release (the sender has stream version {sender.version}, "
            f"the receiver {receiver.version}): upgrade Delta at the {older}"
        )
    if sender.has_secret != receiver.has_secret:
        has, lacks = ("sender", "receiver") if sender.has_secret else ("receiver", "sender")
        return f"the {has} has a secret and the {lacks} none: give both the same"
    return None


class Request(Struct, frozen=True, tag="request"):
    """The receiver's request for the stream. It can hold `window` chunks that are not yet acked."""

    shot: Shot | None
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
    receiver: str  # This id is the same on every connection of one receiver process.
    engine: str = "DataMan"
    # On a long link, it can hold this many bytes beyond `window`.
    window_bytes: Annotated[float, Meta(ge=0)] = 0
    # This is the largest TCP window that its kernel allows.
    tcp_window_bytes: Annotated[int, Meta(ge=1)] | None = None
    # Several receivers may share the stream. This one has the given number among them.
    n_receivers: Annotated[int, Meta(ge=1, le=MAX_RECEIVERS)] = 1
    number: Annotated[int, Meta(ge=0, lt=MAX_RECEIVERS)] = 0


class Inquiry(Struct, frozen=True, tag="inquiry", omit_defaults=True):
    """The question which shot the sender has. `--watch` and `doctor` send it, not a `Request`."""

    wanted: list[int] = []  # A middleman needs these finished shots again.


class Offer(Struct, frozen=True, tag="offer"):
    """The sender's reply to an `Inquiry`, which ends that connection."""

    shot: Shot | None
    engine: str | None = None
    is_busy: bool = False  # The sender has a receiver already.


class Welcome(Struct, frozen=True, tag="welcome", omit_defaults=True):
    """The sender's acceptance of a `Request` or a `Join`, which ends the handshake."""

    # Under TLS, this new random key encrypts the connection's steps.
    step_key: Annotated[bytes, Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)] | None = None


class Heartbeat(Struct, frozen=True, tag="beat"):
    """A sign of life, which each end sends several times a second."""

    at: float  # This is the time by the clock of the end that sends it.


class Echo(Struct, frozen=True, tag="echo"):
    """The reply to a heartbeat. It returns that heartbeat's time, which gives the round trip."""

    at: float


class Streams(Struct, frozen=True, tag="streams", omit_defaults=True):
    """The sender's choice of how many parallel data streams carry the steps, in turn."""

    count: Annotated[int, Meta(ge=1, le=MAX_STREAMS)]
    # This is the size of the longest chunk.
    chunk_bytes: Annotated[int, Meta(ge=0, le=MAX_CHUNK_BYTES)]
    # For the engine TCP, this random text admits the streams' connections.
    token: Annotated[str, Meta(max_length=64)] = ""


class Join(Struct, frozen=True, tag="join"):
    """The request, in place of a `Request`, that a connection be a stream of the engine TCP."""

    token: Annotated[str, Meta(max_length=64)]
    stream: Annotated[int, Meta(ge=0, lt=MAX_STREAMS)]


class Contact(Struct, frozen=True, tag="contact"):
    """The text of the file through which SST's reader finds its writer. Each stream has one."""

    text: Annotated[str, Meta(max_length=2**14)]


class StreamsReady(Struct, frozen=True, tag="tuned"):
    """The receiver's report that every data stream is connected and works."""


class Sent(Struct, frozen=True, tag="sent"):
    """The sender's notice that one more step is on its way, with the checksum of its message."""

    checksum: str


class Taken(Struct, frozen=True, tag="taken"):
    """The receiver's notice that it has read one more step."""


class Ack(Struct, frozen=True, tag="ack"):
    """The receiver's notice that a chunk, or the record of its failure, is durable there."""

    index: Index


class Done(Struct, frozen=True, tag="done"):
    """The receiver's notice that it needs nothing more. `failure` tells of failed chunks."""

    have: Ranges
    failure: str | None = None
    # This is as in `Resume`. Unless it is None, only one receiver's share is done.
    others: Ranges | None = None


class Bye(Struct, frozen=True, tag="bye"):
    """The sender's reply to `Done`, and its last message."""


class Abort(Struct, frozen=True, tag="abort"):
    """Either end's last message on a connection that ends early, with the reason."""

    reason: str
    # "away": this end may be back. "gone": it will not. "refused": the other end is the wrong peer.
    # "busy": the sender has a receiver already. "again": the receiver reconnects at once.
    kind: Literal["away", "gone", "refused", "busy", "again"] = "away"


def printable(text: str) -> str:
    """Return a peer's text cut short and escaped, so that it cannot forge a line of the log."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:MAX_SHOWN_CHARACTERS])


FromSender = Heartbeat | Echo | Streams | Contact | Sent | Bye | Abort
FromReceiver = Heartbeat | Echo | StreamsReady | Taken | Resume | Ack | Done | Abort
