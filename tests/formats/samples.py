"""What the recorder and the tests both need to know about the samples."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
from bson import json_util
from pymongo import MongoClient

from delta.model.checksums import add_checksum

FORMAT_1 = Path(__file__).parent / "format_1"

# Stands for the folder in which the samples were recorded. It is as long as that folder's name, so
# that it can replace the name inside binary files without moving anything.
PLACEHOLDER = "/SAMPLES_FOLDER_"

SHOT = 22289
FS = 5e4
CHUNK_SIZE = 256
NFFT = 32

ECEI_FILE = "sources/ECEI.022289.GT.h5"
ECEI_CHANNELS = ["1203", "1204", "1303", "1304", "1403", "1404"]
ARRAY_FILE = "sources/array.npz"
ARRAY_CHANNELS = ["a", "b", "c"]

OWN_ANALYSIS = """\
import delta

@delta.output(unit="{{}}")
def peak(chunk):
    if {is_broken} and 0.005 < chunk.time[0] < 0.006:
        raise ValueError("planted failure")
    return chunk.signal.max(axis=1)
"""


def write_own_analysis(folder, *, is_broken):
    """Write the module that interrupted.json names. A broken one fails on chunk 1."""
    (folder / "own.py").write_text(OWN_ANALYSIS.format(is_broken=is_broken))


def copy_samples(samples, folder):
    """Copy the samples into a folder in which commands may change them."""
    shutil.copytree(samples, folder, dirs_exist_ok=True)
    write_own_analysis(folder, is_broken=False)
    return folder


def settings(**values):
    """Return `--set` flags. Two underscores in a name stand for a dot."""
    pairs = (f"{key.replace('__', '.')}={json.dumps(value)}" for key, value in values.items())
    return [word for pair in pairs for word in ("--set", pair)]


def anonymous(data, folder):
    """Return bytes without the names of this machine and of `folder`, with checksums to match."""
    data = data.replace(bytes(folder), PLACEHOLDER.encode())
    data = re.sub(rb'("space": ?")[^"]*', rb"\1another-machine", data)
    checked = re.compile(rb'^(\{.*),"xxh3":"\w+"\}$', re.MULTILINE)
    return checked.sub(lambda line: add_checksum(line[1] + b"}"), data)


def dump_database(uri, folder):
    """Return every collection's documents and indexes, as canonical extended JSON.

    The runs lose the names of this machine and of `folder`.
    """
    with closing(MongoClient(uri)) as client:
        database = client.get_default_database()
        for run in list(database.runs.find()):
            texts = {field: text for field, text in run.items() if isinstance(text, str)}
            run |= {field: anonymous(t.encode(), folder).decode() for field, t in texts.items()}
            run["state"] = json.loads(anonymous(msgspec.json.encode(run["state"]), folder))
            database.runs.replace_one({"_id": run["_id"]}, run)
        collections = {
            name: {
                "indexes": list(database[name].list_indexes()),
                "documents": list(database[name].find().sort("_id")),
            }
            for name in sorted(database.list_collection_names())
        }
    return json_util.dumps(collections, json_options=json_util.CANONICAL_JSON_OPTIONS, indent=1)


def restore_database(dump, uri, *, is_moved=False):
    """Fill a database from a dump.

    The arrays of the `files` datastore lie beside the dump. Its paths are changed to lead there,
    unless `is_moved` asks for a run whose folder is no longer where it was.
    """
    text = dump.read_text()
    if not is_moved:
        text = text.replace(PLACEHOLDER, str(dump.parents[1]))
    with closing(MongoClient(uri)) as client:
        database = client.get_default_database()
        for name, collection in json_util.loads(text).items():
            database.command("createIndexes", name, indexes=collection["indexes"])
            database[name].insert_many(collection["documents"])
