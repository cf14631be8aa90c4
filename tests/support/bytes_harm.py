"""Hypothesis strategies for what a disk, or a careless hand, does to a file."""

from hypothesis import strategies as st


def flipped(data, position, bit=0):
    """Return the bytes with one bit changed. The position wraps around."""
    changed = bytearray(data)
    changed[position % len(data)] ^= 1 << bit
    return bytes(changed)


def _zeroed(data, position, length):
    start = position % len(data)
    return data[:start] + bytes(len(data[start:][:length])) + data[start + length :]


_positions = st.integers(0, 2**20)
# Each is a function from a file's content to the damaged content.
harms = st.one_of(
    st.builds(lambda at, bit: lambda data: flipped(data, at, bit), _positions, st.integers(0, 7)),
    _positions.map(lambda at: lambda data: data[: at % len(data)]),
    st.builds(lambda at, n: lambda data: _zeroed(data, at, n), _positions, st.integers(1, 512)),
    st.binary(max_size=40).map(lambda junk: lambda _: junk),
    st.sampled_from([b"null", b"[" * 9999, b'{"version":"\xff"}']).map(lambda text: lambda _: text),
)
