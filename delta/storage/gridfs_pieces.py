"""Reads just those pieces of GridFS files that are wanted. The driver reads 16 MB ahead."""

import io
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from delta.storage.mongo_server import Db

BUCKET = "arrays"
PIECE_BYTES = 2**20


class Pieces(io.RawIOBase):
    """A file, of which only some pieces are here. It seems to end where one is lacking."""

    def __init__(self, name: str, pieces: dict[int, bytes]) -> None:
        self.name, self._pieces, self._position = name, pieces, 0

    def seek(self, position: int, _whence: int = 0) -> int:
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        parts = []
        while size > 0:
            number, start = divmod(self._position, PIECE_BYTES)
            if not (part := self._pieces.get(number, b"")[start : start + size]):
                break
            parts.append(part)
            self._position, size = self._position + len(part), size - len(part)
        return b"".join(parts)


def fetch(db: Db, keys: list[str], extents: Iterable[tuple[int, int]]) -> dict[str, Any]:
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
