"""Reading byte ranges of a GridFS file of which only some pieces were fetched."""

from types import SimpleNamespace

import pytest

from delta.model.checksums import ChecksumError
from delta.storage.mongo.gridfs_files import BUCKET, GridFile, SparseFile, fetch_ranges

FILE = GridFile("a", nbytes=14, piece_bytes=4, seed=7)


def test_a_read_crosses_pieces_and_names_one_that_is_missing():
    contents = {0: b"abcd", 1: b"efgh", 3: b"mn"}
    file = SparseFile(FILE, {number: FILE.piece(number, data) for number, data in contents.items()})
    assert file.read_at(2, 5) == b"cdefg"
    assert file.read_at(13, 4) == b"n"
    with pytest.raises(ChecksumError, match="piece 2 is missing"):
        file.read_at(6, 8)


@pytest.mark.parametrize(
    "piece",
    [
        FILE.piece(0, b"abcd") | {"data": b"abce"},
        FILE.piece(1, b"abcd"),
        FILE._replace(seed=8).piece(0, b"abcd"),
        FILE._replace(seed=None).piece(0, b"abcd"),
    ],
    ids=["changed", "of another place", "of another file", "without a checksum"],
)
def test_a_piece_passes_only_as_and_where_it_was_written(piece):
    with pytest.raises(ChecksumError, match="checksum of its piece 0"):
        SparseFile(FILE, {0: piece}).read_at(0, 1)


def test_only_the_pieces_under_the_ranges_are_fetched_in_one_query():
    queries = []

    def find(query):
        queries.append(query)
        return [FILE.piece(3, b"mn")]

    db = {BUCKET: SimpleNamespace(chunks=SimpleNamespace(find=find))}
    first, second = fetch_ranges(db, [FILE, FILE._replace(name="b")], [(3, 2), (12, 2)])
    assert queries == [{"files_id": {"$in": ["a", "b"]}, "n": {"$in": [0, 1, 3]}}]
    assert first.read_at(12, 2) == b"mn"
    with pytest.raises(ChecksumError, match="missing"):
        second.read_at(12, 2)
