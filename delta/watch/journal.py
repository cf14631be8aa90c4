"""A file that lists the shots that a role has finished, so that a restart skips them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.runtime.files import require_writable_folder, write_durably

VERSION = 1


class _Content(Struct):
    """The JSON object in a journal's file."""

    version: int
    shots: dict[int, str]


class Journal:
    """The shots that one role has finished, kept in a JSON file in the folder `spool.path`.

    Attributes
    ----------
    path
        The file. It does not exist until a shot is finished.
    shots
        For each shot, the fingerprint that its source files had when they were sent. A receiver's
        journal has empty strings instead.
    """

    def __init__(self, config: Config, role: str) -> None:
        owner = f"{role}.{config.sender}" if config.sender else role
        self.path = Path(config.spool.path, f"{owner}.finished.json")
        self.shots: dict[int, str] = {}
        require_writable_folder(self.path.parent, "spool.path")
        try:
            content = msgspec.json.decode(self.path.read_bytes(), type=_Content)
        except FileNotFoundError:
            return
        except (OSError, msgspec.DecodeError) as error:
            raise InputError(
                f"cannot read {self.path} ({error}): delete it to go through every shot again"
            ) from None
        if content.version != VERSION:
            raise InputError(f"{self.path} has version {content.version}: install a newer release")
        self.shots = content.shots

    def write(self, shots: dict[int, str]) -> None:
        """Replace the finished shots, and write the file durably if they have changed."""
        if shots != self.shots:
            # This comes first, so that a full disk does not have one shot sent over and over.
            self.shots = shots
            try:
                write_durably(self.path, msgspec.json.encode(_Content(VERSION, shots)))
            except OSError as error:
                raise StoreError(
                    f"cannot write {self.path} ({error.strerror}): fix that, or a restart will "
                    "offer finished shots again"
                ) from None
