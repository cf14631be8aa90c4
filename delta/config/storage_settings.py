"""The settings of the section `storage`."""

import os
from typing import TYPE_CHECKING, Literal

from delta.config.section import Seconds, Section
from delta.registry.stores import MONGO_URI_VARIABLE as MONGO_URI_VARIABLE
from delta.registry.stores import STORES, StoreSpec

if TYPE_CHECKING:
    StoreName = str
else:  # A Literal gives the error messages and the schema their list of choices.
    StoreName = Literal[*STORES]


class StorageSettings(Section, frozen=True, kw_only=True):
    """Where the samples, the results and the ledger of a run are stored."""

    backend: StoreName = "local"
    path: str | None = None
    uri: str | None = None
    datastore: Literal["gridfs", "files"] = "gridfs"
    retry_s: Seconds = 60.0
    samples: bool = True

    def __post_init__(self) -> None:
        if "://" in (self.path or ""):
            raise ValueError('path is a folder: give a URI as "uri", with "backend": "mongo"')
        if self.spec.uses_uri and self.datastore == "files" and self.path is None:
            raise ValueError('path is missing: datastore "files" needs a folder for the arrays')

    @property
    def spec(self) -> StoreSpec:
        """The backend's entry in the table of stores."""
        return STORES[self.backend]

    @property
    def keeps_samples(self) -> bool:
        """Whether a new run keeps its samples, which it never does in a store without arrays."""
        return self.samples and self.spec.keeps_arrays

    @property
    def effective_uri(self) -> str | None:
        """The URI from the config, or else from the backend's environment variable."""
        return self.uri or os.environ.get(self.spec.uri_variable or "")
