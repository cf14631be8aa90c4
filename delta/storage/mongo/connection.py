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
from pymongo.errors import ConnectionFailure, PyMongoError

from delta.config.loading import redact
from delta.errors import InputError, StoreError

log = logging.getLogger(__name__)

DEFAULT_DATABASE = "delta"
# Unless the URI sets its own.
TIMEOUTS = {"serverSelectionTimeoutMS": 10_000, "socketTimeoutMS": 120_000}
RETRY_AFTER_S, CLOSE_WITHIN_S = 0.25, 1.0
LEFT_ALONE_FOR_S = 30.0  # once given up, so that the run ends without a time-out for each write
# What a server answers as it shuts down or steps down.
PASSING_CODES = {6, 7, 43, 89, 91, 189, 237, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}

Document = dict[str, Any]
Db = Database[Document]
T = TypeVar("T")


class Server:
    def __init__(self, uri: str, retry_s: float, has_answered: bool = False) -> None:
        """One that has never answered is not waited for: more likely the URI is wrong."""
        self._uri, self._retry_s, self._has_answered = uri, retry_s, has_answered
        self._client: pymongo.MongoClient[Document] | None = None
        self._connecting = threading.Lock()
        # Shared by all work, so that a queue of it does not wait many times over.
        self._down_since: float | None = None
        self._given_up: tuple[float, str] | None = None  # until when, and why

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self._uri, self._retry_s, self._has_answered)  # a client cannot travel

    def __str__(self) -> str:
        return redact(self._uri)

    def do(self, work: Callable[[Db], T]) -> T:
        """`work` is repeated if the server goes away."""
        while True:
            if self._given_up and time.monotonic() < self._given_up[0]:
                raise StoreError(self._given_up[1])
            asked = time.monotonic()
            try:
                result = work(self._database())
            except PyMongoError as error:
                cause = str(error).split(" (configured timeouts")[0].split(", full error")[0]
                message = (
                    f"MongoDB at {self} failed ({cause}): check that it runs, and the URI's "
                    "address and credentials"
                )
                if not self._is_outage(error):
                    raise StoreError(message) from None
                if self._down_for_s(asked) >= self._retry_s:
                    self._given_up = time.monotonic() + LEFT_ALONE_FOR_S, message
                time.sleep(RETRY_AFTER_S)
            else:
                self._has_answered, self._down_since = True, None
                return result

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            _close(client)

    def _is_outage(self, error: PyMongoError) -> bool:
        may_pass = (
            isinstance(error, ConnectionFailure) or getattr(error, "code", 0) in PASSING_CODES
        )
        return may_pass and self._has_answered and self._retry_s > 0

    def _down_for_s(self, asked: float) -> float:
        if (since := self._down_since) is None:
            self._down_since = since = asked
            log.warning("MongoDB at %s is down; waiting up to %g s for it", self, self._retry_s)
        return time.monotonic() - since

    def _database(self) -> Db:
        with self._connecting:
            if self._client is None:
                self._client = self._connect()
                weakref.finalize(self, _close, self._client)
            return self._client.get_default_database(DEFAULT_DATABASE)

    def _connect(self) -> pymongo.MongoClient[Document]:
        given = {name.lower() for name in parse_qs(self._uri.partition("?")[2])}
        options: Document = {k: ms for k, ms in TIMEOUTS.items() if k.lower() not in given}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)  # pymongo only warns of a bad option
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
    with pymongo.timeout(CLOSE_WITHIN_S):  # it says goodbye, even to a server that is down
        client.close()
