"""The connection to MongoDB, which waits for a server that restarts."""

import logging
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qs

import pymongo
from pymongo.database import Database
from pymongo.errors import BulkWriteError, ConnectionFailure, PyMongoError

from delta.config.loading import redact
from delta.errors import InputError, StoreError

log = logging.getLogger(__name__)

DEFAULT_DATABASE = "delta"
# These apply unless the URI sets other values.
TIMEOUTS_MS = {"serverSelectionTimeoutMS": 10_000, "socketTimeoutMS": 120_000}
RETRY_INTERVAL_S = 0.25
CLOSE_TIMEOUT_S = 1.0
# Once the wait for a server has ended in vain, requests fail at once for this long. The run can
# then end without a time-out for each write.
FAIL_FAST_S = 30.0
# A server answers with these error codes while it shuts down or steps down as the primary.
OUTAGE_CODES = {6, 7, 43, 89, 91, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}

Document = dict[str, Any]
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
    """

    def __init__(self, uri: str, retry_s: float, has_answered: bool = False) -> None:
        self._uri = uri
        self._retry_s = retry_s
        self._has_answered = has_answered
        self._client: pymongo.MongoClient[Document] | None = None
        self._connect_lock = threading.Lock()
        # All requests share this, so that a queue of them does not wait many times over.
        self._down_since: float | None = None
        self._fail_fast: tuple[float, str] | None = None  # Until when, and with what message.

    def __reduce__(self) -> tuple[Any, ...]:
        # A client cannot be pickled, so the copy connects anew.
        return Connection, (self._uri, self._retry_s, self._has_answered)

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
            except PyMongoError as error:
                cause = str(error).split(" (configured timeouts")[0].split(", full error")[0]
                message = (
                    f"MongoDB at {self} failed ({cause}): check that it runs, and the URI's "
                    "address and credentials"
                )
                if not self._is_outage(error):
                    raise StoreError(message) from None
                if self._down_for_s(requested_at) >= self._retry_s:
                    self._fail_fast = time.monotonic() + FAIL_FAST_S, message
                time.sleep(RETRY_INTERVAL_S)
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

    def _is_outage(self, error: PyMongoError) -> bool:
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
                self._client = self._connect()
                weakref.finalize(self, _close, self._client)
            return self._client.get_default_database(DEFAULT_DATABASE)

    def _connect(self) -> pymongo.MongoClient[Document]:
        """Return a new client, or raise InputError if the URI is not valid."""
        given = {name.lower() for name in parse_qs(self._uri.partition("?")[2])}
        options: Document = {k: ms for k, ms in TIMEOUTS_MS.items() if k.lower() not in given}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)  # pymongo only warns of a bad option.
                # Without the journal, a crash loses writes that the server has acknowledged.
                return pymongo.MongoClient(self._uri, journal=True, connect=False, **options)
        except (PyMongoError, ValueError, UserWarning):
            # pymongo's message may quote the password.
            raise InputError(
                "the MongoDB URI is not valid: write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with special characters in the user and password percent-encoded, and check "
                "any options after '?'"
            ) from None


def _close(client: pymongo.MongoClient[Document]) -> None:
    with pymongo.timeout(CLOSE_TIMEOUT_S):  # Closing contacts the server, even if it is down.
        client.close()
