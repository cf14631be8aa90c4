"""Translates the original Delta's `storage` section, and reads its MongoDB credentials."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from delta.config.legacy.keys import Translation
from delta.errors import InputError, suggest
from delta.model.names import normalise_name

MONGO_SECRET_FILE = "mongo_secret"


def translate_storage(new: Translation, section: Any) -> None:
    """Add the section `storage` to `new`."""
    old = new.read_section(section, "storage", ["backend", "basedir", "datastore", "datadir"])
    backend = normalise_name(old.get("backend") or "null")
    datastore = normalise_name(old.get("datastore", "gridfs"))
    if "backend" not in old or backend not in ("numpy", "mongo", "null"):
        raise InputError("storage.backend is missing or not known: use numpy, mongo or null")
    storage = {"backend": backend}
    if backend == "numpy":
        storage = {"backend": "local", "path": old.get("basedir", ".")}
    elif backend == "mongo" and datastore != "gridfs":
        if datastore not in ("numpy", "adios2"):
            remedy = suggest(datastore, ["gridfs", "numpy", "adios2"])
            raise InputError(f"storage.datastore cannot be {datastore!r}: {remedy}")
        if "datadir" not in old:
            raise InputError("storage.datadir is missing: add the arrays' folder")
        storage |= {"datastore": "files", "path": old["datadir"]}
    new.document["storage"] = storage


def uses_mongo(new: Translation) -> bool:
    """Return whether the translated config stores its results in MongoDB."""
    return bool(new.document.get("storage", {}).get("backend") == "mongo")


def read_mongo_uri(folders: Iterable[Path]) -> str | None:
    """Return a URI from the first `mongo_secret` file in `folders`, or None if there is none.

    The file has three lines: the user, the password and the connection string.
    """
    candidates = (folder / MONGO_SECRET_FILE for folder in folders)
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        return None
    try:
        user, password, uri = map(str.strip, path.read_text("utf-8-sig").splitlines()[:3])
    except (OSError, ValueError):
        raise InputError(
            f"{path} cannot be used: give it three lines, the user, the password and the "
            "connection string"
        ) from None
    scheme, _, rest = uri.rpartition("://")
    if user and "@" not in rest.partition("/")[0]:
        rest = f"{quote(user, safe='')}:{quote(password, safe='')}@{rest}"
    return f"{scheme or 'mongodb'}://{rest}"
