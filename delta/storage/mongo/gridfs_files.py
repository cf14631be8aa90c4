"""Writes GridFS files, and reads byte ranges of them.

pymongo's own reader would fetch 16 MB ahead, and its writer cannot replace a file that is being
read.

GridFS cuts a file into documents that it calls chunks. They are called pieces here, because a chunk
in Delta is a stretch of samples.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from bson import Int64
from pymongo import UpdateOne
from pymongo.errors import BulkWriteError

from delta.storage.mongo.connection import Db

BUCKET = "arrays"
RESULT_PIECE_BYTES = 2**20
# Both sizes are part of the stored format. Pieces are fetched whole, and one channel of a chunk
# is only some tens of kilobytes.
SAMPLE_PIECE_BYTES = 2**15
DUPLICATE_KEY = 11000


class SparseFile(NamedTuple):
    """A GridFS file of which only some pieces have been fetched, keyed by their numbers."""

    name: str
    pieces: dict[int, bytes]
    piece_bytes: int

    def read_at(self, position: int, nbytes: int) -> bytes:
        """Return `nbytes` from this position on, or fewer if a piece is lacking."""
        parts = []
        while nbytes > 0:
            number, start = divmod(position, self.piece_bytes)
            part = self.pieces.get(number, b"")[start : start + nbytes]
            if not part:
                break
            parts.append(part)
            position += len(part)
            nbytes -= len(part)
        return b"".join(parts)


def create_indexes(db: Db) -> None:
    """Create the indexes that the GridFS standard asks for. `write_file` relies on the first."""
    db[BUCKET].chunks.create_index([("files_id", 1), ("n", 1)], unique=True)
    db[BUCKET].files.create_index([("filename", 1), ("uploadDate", 1)])


def write_file(db: Db, key: str, header: bytes, data: memoryview, piece_bytes: int) -> None:
    """Write a .npy file, whose header must fit in one piece, in place of any of the same size.

    An existing file is replaced a piece at a time, so the bytes that do not change can be read
    throughout, even after a kill.
    """
    in_first = piece_bytes - len(header)
    contents = [header + data[:in_first]]
    contents += (bytes(data[i : i + piece_bytes]) for i in range(in_first, len(data), piece_bytes))
    pieces = [{"files_id": key, "n": n, "data": content} for n, content in enumerate(contents)]
    try:
        db[BUCKET].chunks.insert_many(pieces)
    except BulkWriteError as error:
        if [each["code"] for each in error.details["writeErrors"]] != [DUPLICATE_KEY]:
            raise
        updates = [
            UpdateOne({"files_id": key, "n": n}, {"$set": {"data": content}}, upsert=True)
            for n, content in enumerate(contents)
        ]
        db[BUCKET].chunks.bulk_write(updates)
    description = {
        "filename": f"{key}.npy",
        "chunkSize": piece_bytes,
        "length": Int64(len(header) + len(data)),
        "uploadDate": datetime.now(UTC),
    }
    db[BUCKET].files.replace_one({"_id": key}, description, upsert=True)


def fetch_ranges(
    db: Db, keys: list[str], ranges: Iterable[tuple[int, int]], piece_bytes: int
) -> dict[str, SparseFile]:
    """Fetch the same byte ranges, each a first byte and a length, of several files by key."""
    numbers = {
        number
        for start, nbytes in ranges
        for number in range(start // piece_bytes, (start + nbytes - 1) // piece_bytes + 1)
    }
    pieces: dict[str, dict[int, bytes]] = defaultdict(dict)
    if keys:
        query = {"files_id": {"$in": keys}, "n": {"$in": sorted(numbers)}}
        for piece in db[BUCKET].chunks.find(query):
            pieces[piece["files_id"]][piece["n"]] = piece["data"]
    return {key: SparseFile(key, pieces[key], piece_bytes) for key in keys}
