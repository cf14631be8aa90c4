"""What each channel is called on the server, and the TDI expressions that ask about it.

Nothing here sets a time context, because time windows lose samples at their edges. Samples are
asked for by segment or by index.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import mdsthin
import numpy as np
from numpy.typing import NDArray

from delta.sources.mdsplus.session import EvaluationError, Session

T = TypeVar("T")

# With the longest names, an expression about this many pieces still fits a message's 32 kB.
MAX_PIECES = 64
MAX_DESCRIBED = 32
# These are MDSplus's codes of the real types. The server converts the old VAX ones.
DTYPES = {
    **{2: "u1", 3: "u2", 4: "u4", 5: "u8", 6: "i1", 7: "i2", 8: "i4", 9: "i8"},
    **{10: "f4", 11: "f8", 27: "f8", 52: "f4", 53: "f8"},
}
EMPTY = "is empty"
UNIT_SEPARATOR = "|"
UNITS_AS_BYTES = "_s=_d=_t=0,ichar(extract(ramp(len(_u)),1,_u))"


class Signal(NamedTuple):
    """One channel on the server.

    Attributes
    ----------
    channel
        The channel's name in the stream.
    tdi
        The expression that gives it: a node's path, or a call of `ptdata2`.
    """

    channel: str
    tdi: str

    @property
    def is_node(self) -> bool:
        """Whether it is a node of a tree."""
        return self.tdi.startswith("\\")

    def piece(self, segment: int | None) -> str:
        """Return the expression for one segment, or with None for the whole signal."""
        return self.tdi if segment is None else f"_segment({self.tdi},{segment})"

    @property
    def time_inserted(self) -> str:
        """The expression for when the node was last written, or was given a new segment."""
        return f'quadword(getnci({self.tdi},"TIME_INSERTED"))'

    @property
    def first_checksum(self) -> str:
        """The expression for a checksum of the node's first segment, of which TDI has none.

        It adds the positions of the samples above the mean, which suits any scale, and NaN.
        """
        return f"(_f=data({self.piece(0)}),sum(quadword(ramp(size(_f)))*(_f > mean(_f))))"


class Status(NamedTuple):
    """What a tree says about a node without reading its samples. A missing node has -1 in all.

    `n_unfilled` is the number of samples that the last segment has room for and still lacks.
    """

    time_inserted: int
    nbytes: int
    n_segments: int
    n_unfilled: int

    @property
    def n_full_segments(self) -> int:
        """The number of segments that will not grow."""
        return self.n_segments - (self.n_unfilled > 0)

    @property
    def absence(self) -> str | None:
        """Why the node has no samples, to follow its name, or None if it may have some."""
        if self.nbytes < 0:
            return "is not in the tree"
        return None if self.nbytes or self.n_segments else EMPTY


# This is the status of a signal that is not in a tree, of which nothing is known before it is read.
NO_STATUS = Status(0, 1, 0, 0)


class Piece(NamedTuple):
    """The shape and the times of one segment, or of a whole signal.

    Attributes
    ----------
    n_samples, n_dims, kind
        The size and the rank of its data, and MDSplus's code of their type.
    n_times, time_kind
        The size and the type of its time axis, which is often a little longer or shorter.
    first_time, last_time
        The first and the last time that belong to a sample, in `time_unit`.
    unit, time_unit
        The units that it states, or empty text.
    """

    n_samples: int
    n_dims: int
    kind: int
    n_times: int
    time_kind: int
    first_time: float
    last_time: float
    unit: str
    time_unit: str


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Yield the items in runs of at most `size`."""
    return (items[first : first + size] for first in range(0, len(items), size))


def ask_status(session: Session, signals: Sequence[Signal]) -> list[Status]:
    """Return the status of each of up to `MAX_DESCRIBED` signals."""
    if not signals[0].is_node:
        return [NO_STATUS] * len(signals)
    rows = (
        f'if_error([{s.time_inserted},getnci({s.tdi},"LENGTH"),_n_segments({s.tdi}),'
        f"_n_unfilled({s.tdi})],[-1,-1,-1,-1])"
        for s in signals
    )
    return [Status(*row) for row in session.get(f"[{','.join(rows)}]").reshape(-1, 4).tolist()]


def ask_pieces(session: Session, expressions: Sequence[str]) -> list[Piece]:
    """Describe up to `MAX_DESCRIBED` pieces. The server reads them, but sends no samples."""
    bar = f'"{UNIT_SEPARATOR}"'
    rows = (
        f"(_s={expression},_d=data(_s),_t=data(dim_of(_s)),"
        f"_u=_u//units_of(_s)//{bar}//units_of(dim_of(_s))//{bar},"
        "[size(_d),rank(_d),kind(_d),size(_t),kind(_t),"
        "ft_float(_t[0]),ft_float(_t[min(size(_d),size(_t))-1])])"
        for expression in expressions
    )
    reply = session.get(f'_u="",[{",".join(rows)}]')
    if reply.size != 7 * len(expressions):  # For a signal without samples, a time is left out.
        raise EvaluationError(mdsthin.TreeNODATA())
    numbers = reply.reshape(-1, 7).tolist()
    # As bytes, since mdsthin takes text for ASCII, and a unit may have a Greek mu.
    units = _decode(session.get(UNITS_AS_BYTES)).split(UNIT_SEPARATOR)
    if len(units) != 2 * len(numbers) + 1:
        units = [""] * 2 * len(numbers)
    return [
        Piece._make([*map(int, row[:5]), *row[5:], units[2 * i].strip(), units[2 * i + 1].strip()])
        for i, row in enumerate(numbers)
    ]


def ask_marks(session: Session, marks: Sequence[str]) -> list[int]:
    """Return the values of up to `MAX_DESCRIBED` expressions, each of which gives an integer."""
    values: list[int] = np.ravel(session.get(f"[{','.join(marks)}]")).tolist()
    return values


def ask_times(session: Session, expression: str) -> NDArray[Any]:
    """Return the whole time axis of a piece."""
    return np.ravel(session.get(f"data(dim_of({expression}))"))


def ask_samples(
    session: Session, samples: str, marks: Sequence[str], expected: Sequence[int]
) -> NDArray[Any]:
    """Return the value of the expression `samples`, if the `marks` then have their values.

    Otherwise the server raises TdiABORT. Checking in the same request costs no round trip.
    """
    if not marks:
        return np.asarray(session.get(samples))
    expression = f"_d={samples},any([{','.join(marks)}] != $) ? abort() : _d"
    return np.asarray(session.get(expression, np.array(expected, np.int64)))


def _decode(codes: Any) -> str:
    data = np.asarray(codes, np.uint8).tobytes()
    try:
        return data.decode()
    except UnicodeError:
        return data.decode("latin-1")
