"""Reading byte ranges of a GridFS file of which only some pieces were fetched."""

from types import SimpleNamespace

from delta.storage.mongo.gridfs_files import BUCKET, SparseFile, fetch_ranges


def test_a_read_crosses_pieces_and_stops_at_one_that_is_missing():
    file = SparseFile("file", {0: b"abcd", 1: b"efgh", 3: b"mn"}, 4)
    assert file.read_at(2, 5) == b"cdefg"
    assert file.read_at(6, 8) == b"gh"
    assert file.read_at(13, 4) == b"n"


def test_only_the_pieces_under_the_ranges_are_fetched_in_one_query():
    queries = []

    def find(query):
        queries.append(query)
        return [{"files_id": "a", "n": 3, "data": b"mnop"}]

    db = {BUCKET: SimpleNamespace(chunks=SimpleNamespace(find=find))}
    files = fetch_ranges(db, ["a", "b"], [(3, 2), (12, 4)], 4)
    assert queries == [{"files_id": {"$in": ["a", "b"]}, "n": {"$in": [0, 1, 3]}}]
    assert files == {"a": SparseFile("a", {3: b"mnop"}, 4), "b": SparseFile("b", {}, 4)}
