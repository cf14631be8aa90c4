"""Reloads a config file that is edited while a role runs, and rejects the edits that are wrong."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import DeltaError, InputError, StoreError
from delta.watch.shot_files import ANY_SHOT, FileStability

log = logging.getLogger(__name__)

T = TypeVar("T")
STABLE_AFTER_S = 0.3  # An editor may save a file in several writes.
RETRY_STORE_AFTER_S = 30.0


class _Version(NamedTuple):
    """A config file's content at one time, and the config that it gives with `ANY_SHOT`."""

    file: ConfigFile
    template: Config


class ConfigWatcher:
    """Keeps the latest valid version of a config file, and the latest that has worked for a shot.

    Parameters
    ----------
    file
        The file to follow. It must be valid at the start.
    check
        A function that raises a `DeltaError` for a config that this role cannot use.
    may_be_live
        Whether the config may have a live source, which has no path.
    """

    def __init__(
        self, file: ConfigFile, check: Callable[[Config], None], may_be_live: bool
    ) -> None:
        self._file = file
        self._check = check
        self._may_be_live = may_be_live
        self._stability = FileStability()
        self._retry_at = math.inf
        self._fingerprint = self._stability.fingerprint([file.path], 0)
        self._latest = self._read()
        self._last_working = self._latest

    @property
    def template(self) -> Config:
        """The latest valid config, with the placeholder `ANY_SHOT` for the shot number."""
        return self._latest.template

    def refresh(self) -> bool:
        """Reload the file if it has changed, and return whether an edit has been accepted."""
        fingerprint = self._stability.fingerprint([self._file.path], STABLE_AFTER_S)
        if fingerprint is None:
            return False
        is_edited = fingerprint != self._fingerprint
        if not is_edited and time.monotonic() < self._retry_at:
            return False
        self._fingerprint = fingerprint
        self._retry_at = math.inf
        try:
            self._latest = self._read()
        except DeltaError as error:
            if isinstance(error, StoreError):  # The store may be back soon.
                self._retry_at = time.monotonic() + RETRY_STORE_AFTER_S
            if is_edited:
                _log_rejected_edit(error)
            return False
        log.info("%s has changed, and applies from the next shot", self._file.path)
        return True

    def for_shot(self, shot: int | None) -> Config:
        """Return the latest valid config, with this shot number filled in."""
        return self._load(self._latest.file, shot)

    def prepare_shot(self, shot: int | None, prepare: Callable[[Config], T]) -> T:
        """Return `prepare(config)` for a shot, and undo the latest edit if only that makes it fail.

        Some edits, such as a misspelt channel name, prove wrong only against a shot. If `prepare`
        raises InputError, it is therefore tried again with the last config that has worked.
        """
        try:
            prepared = prepare(self.for_shot(shot))
        except InputError as error:
            if self._latest is self._last_working:
                raise
            try:
                prepared = prepare(self._load(self._last_working.file, shot))
            except InputError:
                raise error from None  # The shot is at fault, so the edit stays.
            _log_rejected_edit(error)
            self._latest = self._last_working
        self._last_working = self._latest
        return prepared

    def _read(self) -> _Version:
        """Read the file as it is now, or raise a `DeltaError` if the role cannot use it."""
        file = self._file.frozen()
        config = self._load(file, ANY_SHOT)
        for sender_config in sender_configs(config):
            for hop in hops(sender_config):
                if not hop.spec.has_header:
                    raise InputError(
                        f'protocol "{hop.settings.protocol}" carries only one shot: '
                        "remove it, or leave out --watch"
                    )
        self._check(config)
        return _Version(file, config)

    def _load(self, file: ConfigFile, shot: int | None) -> Config:
        return replace(file, shot=shot).load(may_be_live=self._may_be_live)


def _log_rejected_edit(error: DeltaError) -> None:
    log.error("the edit is rejected, and the last good config stays: %s", error)
