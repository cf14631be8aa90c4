"""What the two ends of a network hop say on the control connection."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from delta.config.hop_settings import MAX_STREAMS
from delta.model.chunkset import Index, Ranges
from delta.model.messages import MAX_CHUNK_BYTES
from delta.transport.accounting import MAX_WINDOW, Resume

# Until the two have met.
MAX_GREETING_BYTES = 4096


class Hello(Struct, frozen=True, tag="hello"):
    version: int
    key: bytes | None = None  # public, and only from an end that has a secret


class Challenge(Struct, frozen=True, tag="challenge"):
    key: bytes | None


class Proof(Struct, frozen=True, tag="proof"):
    """Of knowing the secret. After both ends', everything is sealed."""

    proof: bytes


class Request(Struct, frozen=True, tag="request"):
    """The receiver can hold `window` chunks that it has not yet acked."""

    shot: int | None
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
    receiver: str  # the same at each of one process's calls
    engine: str = "DataMan"
    window_bytes: Annotated[float, Meta(ge=0)] = 0  # that it can hold beyond those, for a long link
    tcp_window_bytes: Annotated[int, Meta(ge=1)] | None = None  # the most that its kernel allows


class Inquiry(Struct, frozen=True, tag="inquiry"):
    """In place of a request, from a receiver that serves one shot after another, or `doctor`."""


class Offer(Struct, frozen=True, tag="offer"):
    """The answer to an inquiry, and the end of that call."""

    shot: Annotated[int, Meta(ge=0, le=10**15)] | None
    engine: str | None = None
    is_busy: bool = False  # it has a receiver


class Welcome(Struct, frozen=True, tag="welcome"):
    pass


class Beat(Struct, frozen=True, tag="beat"):
    at: float  # by its sender's clock


class Echo(Struct, frozen=True, tag="echo"):
    """The answer to a beat, which measures the round trip."""

    at: float


class Streams(Struct, frozen=True, tag="streams"):
    """Steps will take so many channels in turn."""

    count: Annotated[int, Meta(ge=1, le=MAX_STREAMS)]
    chunk_bytes: Annotated[int, Meta(ge=0, le=MAX_CHUNK_BYTES)]  # of the longest


class Contact(Struct, frozen=True, tag="contact"):
    """SST's contact file, for each channel."""

    text: Annotated[str, Meta(max_length=2**14)]


class Tuned(Struct, frozen=True, tag="tuned"):
    """A probe has come through every channel."""


class Sent(Struct, frozen=True, tag="sent"):
    """One more step is on its way, and its message has this checksum."""

    checksum: str


class Taken(Struct, frozen=True, tag="taken"):
    """One more step has arrived."""


class Ack(Struct, frozen=True, tag="ack"):
    """The chunk, or its fate, is durable at the receiver."""

    index: Index


class Done(Struct, frozen=True, tag="done"):
    """The receiver needs nothing more. `failure` tells of chunks that it failed on."""

    have: Ranges
    failure: str | None = None


class Bye(Struct, frozen=True, tag="bye"):
    """The sender has heard Done."""


class Abort(Struct, frozen=True, tag="abort"):
    """Either end's last words on a connection."""

    reason: str
    # away: it may be back. gone: it will not. refused: the hearer is the wrong peer.
    # busy: the sender has a receiver. again: the receiver calls back at once.
    kind: Literal["away", "gone", "refused", "busy", "again"] = "away"


FromSender = Beat | Echo | Streams | Contact | Sent | Bye | Abort
FromReceiver = Beat | Echo | Tuned | Taken | Resume | Ack | Done | Abort
