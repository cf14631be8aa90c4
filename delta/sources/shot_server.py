"""The base class of a server of shots, which `--watch` and `doctor` ask in place of a folder."""

from abc import ABC, abstractmethod
from pkgutil import resolve_name

from delta.config.source_settings import SourceSettings
from delta.runtime.stop import Stop


class ShotServer(ABC):
    """The shots on the server of a source. A subclass is named in its kind's `SourceSpec`.

    Any method may raise ServerError, or InputError if the settings do not fit the server.
    """

    @abstractmethod
    def __init__(self, settings: SourceSettings, stop: Stop) -> None: ...

    @abstractmethod
    def current_shot(self) -> int | None:
        """Return the number of the latest shot, or None if the server does not say."""

    @abstractmethod
    def version(self, shot: int) -> str | None:
        """Return a fingerprint that changes while a shot is written, or None if it is not there."""

    @abstractmethod
    def check(self, shot: int | None) -> str:
        """Try the connection, and the shot if one is given. Return what is found, in words."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection."""


def open_server(settings: SourceSettings, stop: Stop) -> ShotServer:
    """Return the server of a source whose kind has one. It is dialled at the first question."""
    assert settings.spec.server_class
    server: ShotServer = resolve_name(settings.spec.server_class)(settings, stop)
    return server
