"""Reads just those pieces of GridFS files that are wanted. The driver reads 16 MB ahead."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from delta.storage.mongo.connection import Db

BUCKET = "arrays"
PIECE_BYTES = 2**20


class Pieces(NamedTuple):
    """A file, of which only some pieces are here. It seems to end where one is lacking."""

    name: str
    pieces: dict[int, bytes]

    def read_at(self, position: int, nbytes: int) -> bytes:
        parts = []
        while nbytes > 0:
            number, start = divmod(position, PIECE_BYTES)
            if not (part := self.pieces.get(number, b"")[start : start + nbytes]):
                break
            parts.append(part)
            position, nbytes = position + len(part), nbytes - len(part)
        return b"".join(parts)


def fetch(db: Db, keys: list[str], extents: Iterable[tuple[int, int]]) -> dict[str, Pieces]:
    """Each file, with the pieces that hold the extents: first byte and count."""
    numbers = {
        number
        for start, nbytes in extents
        for number in range(start // PIECE_BYTES, (start + nbytes - 1) // PIECE_BYTES + 1)
    }
    found: dict[str, dict[int, bytes]] = defaultdict(dict)
    if keys:
        wanted = {"files_id": {"$in": keys}, "n": {"$in": sorted(numbers)}}
        for piece in db[BUCKET].chunks.find(wanted):
            found[piece["files_id"]][piece["n"]] = piece["data"]
    return {key: Pieces(key, found[key]) for key in keys}
