"""The connection to MongoDB, which waits for a server that restarts."""

import logging
import re
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import pymongo
from bson.errors import BSONError
from pymongo.common import MIN_SUPPORTED_SERVER_VERSION
from pymongo.database import Database
from pymongo.errors import BulkWriteError, ConnectionFailure, PyMongoError

from delta.config.loading import redact
from delta.errors import StoreError
from delta.storage.mongo.uri import Document, new_client

log = logging.getLogger(__name__)

DEFAULT_DATABASE = "delta"
RETRY_INTERVAL_S = 0.25
CLOSE_TIMEOUT_S = 1.0
# Once the wait for a server has ended in vain, requests fail at once for this long. The run can
# then end without a time-out for each write.
FAIL_FAST_S = 30.0
# A server answers with these error codes while it shuts down or steps down as the primary, or while
# a write cannot reach a majority.
OUTAGE_CODES = {
    *(6, 7, 43, 64, 89, 91, 134, 175, 189, 237, 262),
    *(9001, 10107, 11600, 11601, 11602, 13435, 13436),
}
# The remedy for a failure whose cause holds this text. pymongo has no classes for these.
REMEDIES = {
    "reports wire version": (
        f"the server is too old, so upgrade it to MongoDB {MIN_SUPPORTED_SERVER_VERSION} or later"
    ),
    "SSL handshake failed": "check that it uses TLS, and the URI's tls options",
    "document too large": "use fewer analyses or pairs in one run, or the local store",
}
# What follows this in pymongo's messages is of no use to a reader.
DETAILS = re.compile(r" \(configured timeouts|, full error|, Topology Description")
USUAL_REMEDY = "check that it runs, and the URI's address, credentials and options"

Db = Database[Document]
T = TypeVar("T")


class Connection:
    """A connection to MongoDB that opens on first use, can be pickled, and is shared by threads.

    Parameters
    ----------
    uri : str
        The server's URI.
    retry_s : float
        How long to wait for a server that has gone down, in seconds.
    has_answered : bool
        Whether the server has ever answered. If not, it is not waited for, because a wrong URI is
        more likely than an outage.
    is_writer : bool
        Whether to read from the primary, whatever the URI prefers. Only the primary is sure to have
        every acknowledged write, also just after a failover.
    """

    def __init__(
        self, uri: str, retry_s: float, has_answered: bool = False, is_writer: bool = False
    ) -> None:
        self._uri = uri
        self._retry_s = retry_s
        self._has_answered = has_answered
        self._is_writer = is_writer
        self._client: pymongo.MongoClient[Document] | None = None
        self._connect_lock = threading.Lock()
        self._write_concern: pymongo.WriteConcern | None = None
        # All requests share this, so that a queue of them does not wait many times over.
        self._down_since: float | None = None
        self._fail_fast: tuple[float, str] | None = None  # Until when, and with what message.

    def __reduce__(self) -> tuple[Any, ...]:
        # A client cannot be pickled, so the copy connects anew.
        return Connection, (self._uri, self._retry_s, self._has_answered, self._is_writer)

    def __str__(self) -> str:
        return redact(self._uri)

    def execute(self, request: Callable[[Db], T]) -> T:
        """Call `request` with the database, and return its result or raise StoreError.

        The request is repeated after an outage, so repeating it must do no harm.
        """
        while True:
            if self._fail_fast and time.monotonic() < self._fail_fast[0]:
                raise StoreError(self._fail_fast[1])
            requested_at = time.monotonic()
            try:
                result = request(self._database())
            except (PyMongoError, BSONError) as error:
                cause = DETAILS.split(str(error))[0]
                remedy = next((r for text, r in REMEDIES.items() if text in cause), USUAL_REMEDY)
                message = f"MongoDB at {self} failed ({cause}): {remedy}"
                if not self._is_outage(error):
                    raise StoreError(message) from None
                if self._down_for_s(requested_at) >= self._retry_s:
                    self._fail_fast = time.monotonic() + FAIL_FAST_S, message
                time.sleep(RETRY_INTERVAL_S)
            except ValueError as error:
                if "SASLprep" not in str(error):
                    raise
                raise StoreError(
                    f"the password for {self} has a character that MongoDB forbids: correct it"
                ) from None
            else:
                self._has_answered = True
                self._down_since = None
                return result

    def close(self) -> None:
        """Close the client. The next request opens a new one."""
        client = self._client
        self._client = None
        if client is not None:
            _close(client)

    def _is_outage(self, error: Exception) -> bool:
        """Return whether an error means that the server is down and should be waited for."""
        codes = {getattr(error, "code", 0)}
        if isinstance(error, BulkWriteError):  # Its own code says only that some write failed.
            causes = error.details["writeErrors"] + error.details["writeConcernErrors"]
            codes = {cause["code"] for cause in causes}
        is_transient = isinstance(error, ConnectionFailure) or bool(codes & OUTAGE_CODES)
        return is_transient and self._has_answered and self._retry_s > 0

    def _down_for_s(self, requested_at: float) -> float:
        """Return how long the outage has lasted. The first failed request starts it."""
        since = self._down_since  # Read it once, because another thread may reset it.
        if since is None:
            since = requested_at
            self._down_since = since
            log.warning("MongoDB at %s is down; waiting up to %g s for it", self, self._retry_s)
        return time.monotonic() - since

    def _database(self) -> Db:
        with self._connect_lock:
            if self._client is None:
                self._client = new_client(self._uri)
                weakref.finalize(self, _close, self._client)
            client = self._client
        if self._write_concern is None:
            self._write_concern = _write_concern(client)
        return client.get_default_database(
            DEFAULT_DATABASE,
            read_preference=pymongo.ReadPreference.PRIMARY if self._is_writer else None,
            write_concern=self._write_concern,
        )


def _write_concern(client: pymongo.MongoClient[Document]) -> pymongo.WriteConcern:
    """Return the client's write concern, with w=1 for the majority of a standalone server.

    Asked for a majority, such a server (8.3) answers before the write is in its journal, whatever
    `journal` says. A kill then loses writes that it has acknowledged.
    """
    concern = client.write_concern.document
    if concern.get("w") == "majority":
        any_member = pymongo.ReadPreference.PRIMARY_PREFERRED
        server = client.admin.command("isMaster", read_preference=any_member)
        if "setName" not in server and server.get("msg") != "isdbgrid":
            concern["w"] = 1
    return pymongo.WriteConcern(**concern)


def _close(client: pymongo.MongoClient[Document]) -> None:
    with pymongo.timeout(CLOSE_TIMEOUT_S):  # Closing contacts the server, even if it is down.
        client.close()
