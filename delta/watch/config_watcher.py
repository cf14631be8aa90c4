"""A config file that is edited while the roles run."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import DeltaError, InputError, StoreError
from delta.watch.shot_files import ANY_SHOT, FileStability

log = logging.getLogger(__name__)

T = TypeVar("T")
SAVED_AFTER_S = 0.3  # an editor may write in several goes
AGAIN_AFTER_S = 30.0


class ConfigWatcher:
    """The latest that is sound, and the latest that has fitted a shot."""

    def __init__(
        self, file: ConfigFile, check: Callable[[Config], None], may_be_live: bool
    ) -> None:
        """`check` raises for one that this role cannot use. The first must be sound."""
        self._file, self._check, self._may_be_live = file, check, may_be_live
        self._stillness, self._again_at = FileStability(), math.inf
        self._seen = self._stillness.mark([file.path], 0)
        self._latest = self._fitted = self._read()

    @property
    def template(self) -> Config:
        """With ANY_SHOT for the shot."""
        return self._latest[1]

    def refresh(self) -> bool:
        """Whether an edit has been taken."""
        mark = self._stillness.mark([self._file.path], SAVED_AFTER_S)
        if mark is None or (mark == self._seen and time.monotonic() < self._again_at):
            return False
        is_new, self._seen, self._again_at = mark != self._seen, mark, math.inf
        try:
            self._latest = self._read()
        except DeltaError as error:
            if isinstance(error, StoreError):  # the store may be back soon
                self._again_at = time.monotonic() + AGAIN_AFTER_S
            if is_new:
                _report(error)
            return False
        log.info("%s has changed, and applies from the next shot", self._file.path)
        return True

    def for_shot(self, shot: int | None) -> Config:
        return self._load(self._latest[0], shot)

    def prepare_shot(self, shot: int | None, prepare: Callable[[Config], T]) -> T:
        """Some edits, such as a channel's name, prove wrong only against a shot."""
        try:
            prepared = prepare(self.for_shot(shot))
        except InputError as error:
            if self._latest is self._fitted:
                raise
            try:
                prepared = prepare(self._load(self._fitted[0], shot))
            except InputError:
                raise error from None  # so the shot is at fault
            _report(error)
            self._latest = self._fitted
        self._fitted = self._latest
        return prepared

    def _read(self) -> tuple[ConfigFile, Config]:
        file = self._file.frozen()
        config = self._load(file, ANY_SHOT)
        for sender_config in sender_configs(config):
            for hop in hops(sender_config):
                if not hop.spec.has_header:
                    raise InputError(
                        f'protocol "{hop.settings.protocol}" carries one shot alone: '
                        "remove it, or else --watch"
                    )
        self._check(config)
        return file, config

    def _load(self, file: ConfigFile, shot: int | None) -> Config:
        return replace(file, shot=shot).load(may_be_live=self._may_be_live)


def _report(error: DeltaError) -> None:
    log.error("the edit is not taken, and the last good config stays: %s", error)
