"""Writes GridFS files, and reads byte ranges of them.

pymongo's own reader would fetch 16 MB ahead, and its writer cannot replace a file that is being
read.

GridFS cuts a file into documents that it calls chunks. They are called pieces here, because a chunk
in Delta is a stretch of samples. Each piece holds its own checksum. A file that is being replaced
is therefore valid at every moment, even after a kill.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from bson import Int64
from pymongo import ReplaceOne
from pymongo.errors import BulkWriteError, OperationFailure

from delta.model.checksums import ChecksumError, checksum
from delta.storage.mongo.connection import Db
from delta.storage.mongo.uri import Document

BUCKET = "arrays"
RESULT_PIECE_BYTES = 2**20
# Both sizes are part of the stored format. Pieces are fetched whole, and one channel of a chunk
# is only some tens of kilobytes.
SAMPLE_PIECE_BYTES = 2**15
# Both ends copy a request several times. Up to this size, the copies reuse the same memory.
REQUEST_BYTES = 2**23
DUPLICATE_KEY = 11000
UNCOMPRESSED = {"wiredTiger": {"configString": "block_compressor=none"}}


class GridFile(NamedTuple):
    """What a GridFS file must be like. `seed` is that of its checksums, or None if it has none."""

    name: str
    nbytes: int
    piece_bytes: int
    seed: int | None

    @property
    def n_pieces(self) -> int:
        """The number of pieces of the whole file."""
        return ceil(self.nbytes / self.piece_bytes)

    @property
    def description(self) -> Document:
        """The file's document in the bucket's collection `files`, without its date."""
        return {
            "_id": self.name,
            "filename": f"{self.name}.npy",
            "chunkSize": self.piece_bytes,
            "length": Int64(self.nbytes),
        }

    def piece(self, number: int, content: bytes) -> Document:
        """Return the document of the piece with this number and content."""
        piece = {"files_id": self.name, "n": number, "data": content}
        if self.seed is not None:
            piece["xxh3"] = checksum(content, self.seed << 32 | number)
        return piece

    def content_of(self, number: int, piece: Document | None) -> bytes:
        """Return the bytes in a piece's document, or raise ChecksumError if they have changed."""
        if piece is None:
            raise ChecksumError(f"its piece {number} is missing")
        content = piece.get("data")
        size = min(self.piece_bytes, self.nbytes - number * self.piece_bytes)
        if not isinstance(content, bytes) or len(content) != size:
            raise ChecksumError(f"its piece {number} has the wrong size")
        if piece.get("xxh3") != self.piece(number, content).get("xxh3"):
            raise ChecksumError(f"the checksum of its piece {number} does not match")
        return content


class SparseFile:
    """A GridFS file of which only some pieces have been fetched, keyed by their numbers."""

    def __init__(self, file: GridFile, pieces: dict[int, Document]) -> None:
        self.name = file.name
        self._file = file
        self._pieces = pieces
        self._checked: dict[int, bytes] = {}

    def read_at(self, position: int, nbytes: int) -> bytes:
        """Return `nbytes` from this position on, or raise ChecksumError for a damaged piece."""
        size = self._file.piece_bytes
        end = min(position + nbytes, self._file.nbytes)
        return b"".join(
            self._content(number)[max(position - number * size, 0) : end - number * size]
            for number in range(position // size, ceil(end / size))
        )

    def _content(self, number: int) -> bytes:
        if number not in self._checked:
            self._checked[number] = self._file.content_of(number, self._pieces.get(number))
        return self._checked[number]


class Upload(NamedTuple):
    """A .npy file to write, whose header must fit in one piece."""

    file: GridFile
    header: bytes
    data: memoryview

    def piece(self, number: int) -> Document:
        """Return the document of one of its pieces."""
        stop = (number + 1) * self.file.piece_bytes - len(self.header)
        if number == 0:
            return self.file.piece(0, self.header + self.data[:stop])
        return self.file.piece(number, bytes(self.data[stop - self.file.piece_bytes : stop]))


def create_indexes(db: Db) -> None:
    """Create the indexes that the GridFS standard asks for. `write_pieces` relies on the first."""
    # Noisy samples do not shrink. This fails if the collection exists, or is not ours to set up.
    with suppress(OperationFailure):
        db.command("create", db[BUCKET].chunks.name, storageEngine=UNCOMPRESSED)
    db[BUCKET].chunks.create_index([("files_id", 1), ("n", 1)], unique=True)
    db[BUCKET].files.create_index([("filename", 1), ("uploadDate", 1)])


def batch_pieces(uploads: Iterable[Upload]) -> list[list[tuple[Upload, int]]]:
    """Divide the pieces of some files among requests. Each is given by its file and its number."""
    batches = defaultdict(list)
    position = 0
    for upload in uploads:
        file = upload.file
        for number in range(file.n_pieces):
            batches[(position + number * file.piece_bytes) // REQUEST_BYTES].append(
                (upload, number)
            )
        position += file.nbytes
    return list(batches.values())


def write_pieces(
    db: Db, batch: list[tuple[Upload, int]], before_replacing: Callable[[], None]
) -> None:
    """Write pieces. Those that exist are replaced, unless `before_replacing` raises an error."""
    pieces = [upload.piece(number) for upload, number in batch]
    try:
        db[BUCKET].chunks.insert_many(map(dict, pieces))  # It adds an id to what it is given.
    except BulkWriteError as error:
        if not is_duplicate(error):
            raise
        before_replacing()
        db[BUCKET].chunks.bulk_write(
            [
                ReplaceOne({"files_id": piece["files_id"], "n": piece["n"]}, piece, upsert=True)
                for piece in pieces
            ]
        )


def is_duplicate(error: BulkWriteError) -> bool:
    """Return whether a list of writes has stopped at a document whose key is taken."""
    return [each["code"] for each in error.details["writeErrors"]] == [DUPLICATE_KEY]


def describe_files(db: Db, files: Iterable[GridFile]) -> None:
    """Write the descriptions of files whose pieces are all written."""
    date = {"uploadDate": datetime.now(UTC)}
    db[BUCKET].files.bulk_write(
        [ReplaceOne({"_id": file.name}, file.description | date, upsert=True) for file in files]
    )


def fetch_ranges(
    db: Db, files: list[GridFile], ranges: Iterable[tuple[int, int]]
) -> list[SparseFile]:
    """Fetch the same byte ranges, each a first byte and a length, of files with equal pieces."""
    size = files[0].piece_bytes
    numbers = {
        number
        for start, nbytes in ranges
        for number in range(start // size, (start + nbytes - 1) // size + 1)
    }
    query = {"files_id": {"$in": [file.name for file in files]}, "n": {"$in": sorted(numbers)}}
    pieces: dict[str, dict[int, Document]] = defaultdict(dict)
    for piece in db[BUCKET].chunks.find(query):
        if isinstance(piece["n"], int):
            pieces[str(piece["files_id"])][piece["n"]] = piece
    return [SparseFile(file, pieces[file.name]) for file in files]


def incomplete_files(db: Db, files: list[GridFile]) -> set[str]:
    """Return the names of the files that lack a piece or a true description. No piece is read."""
    names = {"$in": [file.name for file in files]}
    descriptions = {d["_id"]: d for d in db[BUCKET].files.find({"_id": names}, {"uploadDate": 0})}
    # The server counts from the index alone.
    pieces = {"files_id": names, "n": {"$gte": 0, "$lt": max(file.n_pieces for file in files)}}
    counting: list[Document] = [
        {"$match": pieces},
        {"$group": {"_id": "$files_id", "count": {"$sum": 1}}},
    ]
    counts = {str(each["_id"]): each["count"] for each in db[BUCKET].chunks.aggregate(counting)}
    return {
        file.name
        for file in files
        if counts.get(file.name, 0) < file.n_pieces
        or not file.description.items() <= descriptions.get(file.name, {}).items()
    }
