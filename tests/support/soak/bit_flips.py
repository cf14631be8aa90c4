"""Flips one bit of a stored run, behind Delta's back, and knows whether it is still flipped."""

import json
from collections.abc import Callable
from typing import NamedTuple

RESULTS = ["coherence", "first_sample", "summary.level", "summary.trace", "summary.power"]


class Flip(NamedTuple):
    """A flipped bit. `part` is the name of an array, "ledger" or "record"."""

    part: str
    chunks: frozenset[int]
    is_there: Callable[[], bool]


def flip_in_file(path, draw, position=None):
    """Flip a bit in place, and return a function that says whether the file still has it."""
    with path.open("r+b") as file:
        data = bytearray(file.read())
        position = draw.randrange(len(data)) if position is None else position
        data[position] ^= 1 << draw.randrange(8)
        file.seek(position)
        file.write(data[position : position + 1])
    return lambda: path.exists() and path.read_bytes().startswith(data)


def flip_in_folder(run_folder, part, chunk, draw):
    """Flip a bit of a run in the local store."""
    if part == "record":
        path = run_folder / draw.choice(["run.json", "run.copy.json"])
        return Flip(part, frozenset(), flip_in_file(path, draw))
    if part == "ledger":
        return _flip_in_ledger_file(run_folder / "ledger.jsonl", chunk, draw)
    path = min(run_folder.glob(f"{part}.zarr/{part}/c.{chunk}.*"))
    return Flip(part, frozenset([chunk]), flip_in_file(path, draw))


def flip_in_mongo(db, root, run_id, part, chunk, draw):
    """Flip a bit of a run in MongoDB. `root` is the folder of its arrays, or None for GridFS."""
    chunks = frozenset([chunk])
    if part == "record":
        field = draw.choice(["record", "record_copy"])
        return Flip(part, frozenset(), _flip_in_field(db.runs, {"_id": run_id}, field, draw))
    if part == "ledger":
        query = {"_id": f"{run_id}/{chunk}"}
        return Flip(part, chunks, _flip_in_field(db.ledger, query, "entry", draw))
    name = f"{run_id}/{part}/{chunk:06d}.0"
    if root:
        return Flip(part, chunks, flip_in_file(root / f"{name}.npy", draw))
    return Flip(part, chunks, _flip_in_field(db.arrays.chunks, {"files_id": name}, "data", draw))


def _flip_in_ledger_file(path, chunk, draw):
    lines = path.read_bytes().splitlines(keepends=True)
    number = max(i for i, line in enumerate(lines) if line.startswith(b'{"chunk":%d,' % chunk))
    # The line's end is spared, since the next entry, which is not yet known, would go with it.
    start = sum(map(len, lines[:number]))
    length = len(lines[number]) - 1
    assert json.loads(lines[number])["chunk"] == chunk
    flip_in_file(path, draw, start + draw.randrange(length))
    damaged = path.read_bytes()[start : start + length]
    return Flip("ledger", frozenset([chunk]), lambda: damaged in path.read_bytes())


def _flip_in_field(collection, query, field, draw):
    value = collection.find_one(query)[field]
    is_text = isinstance(value, str)
    data = bytearray(value.encode() if is_text else value)
    data[draw.randrange(len(data))] ^= 1 << draw.randrange(7 if is_text else 8)  # BSON has UTF-8.
    damaged = data.decode() if is_text else bytes(data)
    collection.update_one(query, {"$set": {field: damaged}})
    return lambda: bool(collection.count_documents(query | {field: damaged}))
