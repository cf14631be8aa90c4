"""The collection `derived`, which holds each run's overview and detections as JSON text."""

from collections.abc import Mapping
from functools import partial

from delta.storage.mongo.connection import Connection, Db
from delta.storage.mongo.uri import Document
from delta.storage.overview import Inventory

# An inventory has the number of a run's documents in each of these.
COUNTED_COLLECTIONS = ("ledger", "results")


def document_id(run_id: str, name: str) -> str:
    """Return a document's id. The name comes first, so that all overviews lie side by side."""
    return f"{name}/{run_id}"


def put(server: Connection, run_id: str, name: str, content: bytes | None) -> None:
    """Insert or replace a document, or with None remove it."""
    key = {"_id": document_id(run_id, name)}
    if content is None:
        server.execute(lambda db: db.derived.delete_one(key))
    else:
        document = key | {"text": content.decode()}
        server.execute(lambda db: db.derived.replace_one(key, document, upsert=True))


def get(server: Connection, run_id: str, name: str) -> bytes | None:
    """Return a document's content, or None if there is no such document."""
    document = server.execute(lambda db: db.derived.find_one({"_id": document_id(run_id, name)}))
    return None if document is None else str(document.get("text")).encode()


def get_all(server: Connection, name: str) -> dict[str, bytes]:
    """Return the content of every document with this name, by its run."""
    prefix = document_id("", name)
    query = {"_id": {"$gt": prefix, "$lt": f"{name}0"}}  # "0" is the character after "/".
    found = server.execute(lambda db: list(db.derived.find(query)))
    return {each["_id"].removeprefix(prefix): str(each.get("text")).encode() for each in found}


def take_inventory(server: Connection, run_id: str) -> Inventory:
    """Count a run's documents in the ledger and in the results."""
    return server.execute(
        lambda db: {
            name: [db[name].count_documents({"run": run_id})] for name in COUNTED_COLLECTIONS
        }
    )


def runs_that_differ(server: Connection, inventories: Mapping[str, Inventory]) -> set[str]:
    """Return the runs whose numbers of documents are not those in their inventories."""
    differing = set()
    for collection in COUNTED_COLLECTIONS:
        expected = {run_id: sum(each.get(collection, [])) for run_id, each in inventories.items()}
        differing |= server.execute(partial(_with_other_count, collection, expected))
    return differing


def _with_other_count(name: str, expected: dict[str, int], db: Db) -> set[str]:
    # Counting millions of documents takes seconds, but the server knows their total at once.
    collection = db[name]
    others = [run_id for run_id in collection.distinct("run") if str(run_id) not in expected]
    n_of_others = collection.count_documents({"run": {"$in": others}})
    if collection.estimated_document_count() - n_of_others == sum(expected.values()):
        return set()
    # With the sorting, the server reads only the index.
    by_run: list[Document] = [{"$sort": {"run": 1}}, {"$group": {"_id": "$run", "n": {"$sum": 1}}}]
    counts = {str(group["_id"]): group["n"] for group in collection.aggregate(by_run)}
    return {run_id for run_id, n in expected.items() if counts.get(run_id, 0) != n}
