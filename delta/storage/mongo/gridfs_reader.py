"""A reader of byte ranges in GridFS files. pymongo's reader would fetch 16 MB ahead.

GridFS cuts a file into documents that it calls chunks. They are called pieces here, because a chunk
in Delta is a stretch of samples.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from delta.storage.mongo.connection import Db

BUCKET = "arrays"
PIECE_BYTES = 2**20


class SparseFile(NamedTuple):
    """A GridFS file of which only some pieces have been fetched, keyed by their numbers."""

    name: str
    pieces: dict[int, bytes]

    def read_at(self, position: int, nbytes: int) -> bytes:
        """Return `nbytes` from this position on, or fewer if a piece is lacking."""
        parts = []
        while nbytes > 0:
            number, start = divmod(position, PIECE_BYTES)
            part = self.pieces.get(number, b"")[start : start + nbytes]
            if not part:
                break
            parts.append(part)
            position += len(part)
            nbytes -= len(part)
        return b"".join(parts)


def fetch_ranges(
    db: Db, keys: list[str], ranges: Iterable[tuple[int, int]]
) -> dict[str, SparseFile]:
    """Fetch the same byte ranges, each a first byte and a length, of several files by key."""
    numbers = {
        number
        for start, nbytes in ranges
        for number in range(start // PIECE_BYTES, (start + nbytes - 1) // PIECE_BYTES + 1)
    }
    pieces: dict[str, dict[int, bytes]] = defaultdict(dict)
    if keys:
        query = {"files_id": {"$in": keys}, "n": {"$in": sorted(numbers)}}
        for piece in db[BUCKET].chunks.find(query):
            pieces[piece["files_id"]][piece["n"]] = piece["data"]
    return {key: SparseFile(key, pieces[key]) for key in keys}
