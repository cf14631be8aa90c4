"""The settings of the section `storage`."""

import os
from typing import TYPE_CHECKING, Literal

from delta.config.section import Seconds, Section
from delta.registry.stores import STORES, StoreSpec

if TYPE_CHECKING:
    StoreName = str
else:  # A Literal gives the error messages and the schema their list of choices.
    StoreName = Literal[*STORES]

MONGO_URI_VARIABLE = "DELTA_MONGO_URI"


class StorageSettings(Section, frozen=True, kw_only=True):
    backend: StoreName = "local"
    path: str | None = None
    uri: str | None = None
    datastore: Literal["gridfs", "files"] = "gridfs"
    retry_s: Seconds = 60.0

    def __post_init__(self) -> None:
        if "://" in (self.path or ""):
            raise ValueError('path is a folder: give a URI as "uri", with "backend": "mongo"')
        if self.backend == "mongo" and self.datastore == "files" and self.path is None:
            raise ValueError('path is missing: datastore "files" needs a folder for the arrays')

    @property
    def spec(self) -> StoreSpec:
        """The backend's entry in the table of stores."""
        return STORES[self.backend]

    @property
    def effective_uri(self) -> str | None:
        """The URI from the config, or else from the environment."""
        return self.uri or os.environ.get(MONGO_URI_VARIABLE)
