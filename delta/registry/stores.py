"""The table of stores, which keep runs.

A new store is one module with a subclass of `delta.storage.base.Store`, and one entry in `STORES`.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StoreSpec:
    """The facts about one value of `storage.backend` that are needed before its code is imported.

    A store is located either by a folder (`storage.path`) or by a URI (`storage.uri`). A reader
    such as `delta.open_run` is given only that location, so a store needs `marker_file` or
    `uri_schemes` to be found again.

    Attributes
    ----------
    store_class : str
        The subclass of `Store`, as "module:attribute".
    default_path : str or None
        The folder that is used if the config has no `storage.path`, relative to the config file.
    marker_file : str or None
        The name of a file by which a folder is recognised as this store's.
    run_marker_file : str or None
        For a store that keeps each run in a subfolder named by the run id, the name of a file by
        which that subfolder is recognised. A reader may then be given the subfolder itself.
    uri_schemes : tuple of str
        The schemes, without "://", of this store's URIs. Empty for a store in a folder.
    uri_variable : str or None
        The environment variable that gives the URI if the config has no `storage.uri`.
    keeps_arrays : bool
        False if the store discards all results, as `Store.keeps_arrays` then says too.
    """

    store_class: str
    default_path: str | None = None
    marker_file: str | None = None
    run_marker_file: str | None = None
    uri_schemes: tuple[str, ...] = ()
    uri_variable: str | None = None
    keeps_arrays: bool = True

    @property
    def uses_uri(self) -> bool:
        """Whether the store is located by a URI and not by a folder."""
        return bool(self.uri_schemes)


MONGO_URI_VARIABLE = "DELTA_MONGO_URI"

STORES = {
    "local": StoreSpec(
        store_class="delta.storage.local.store:LocalStore",
        default_path="runs",
        run_marker_file="run.json",
    ),
    "mongo": StoreSpec(
        store_class="delta.storage.mongo.store:MongoStore",
        uri_schemes=("mongodb", "mongodb+srv"),
        uri_variable=MONGO_URI_VARIABLE,
    ),
    "null": StoreSpec(store_class="delta.storage.null:NullStore", keeps_arrays=False),
}

# These stores get a folder that has no store's marker file, and a URI of an unknown scheme.
DEFAULT_FOLDER_STORE = STORES["local"]
DEFAULT_URI_STORE = STORES["mongo"]
