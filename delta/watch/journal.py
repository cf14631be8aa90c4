"""The shots that a role has finished with, so that a restart skips them."""

from pathlib import Path

import msgspec
from msgspec import Struct

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.runtime.files import require_writable_folder, write_durably

VERSION = 1


class _Content(Struct):
    version: int
    shots: dict[int, str]  # each with a mark of the files that it had


class Journal:
    def __init__(self, config: Config, role: str) -> None:
        name = ".".join(filter(None, [role, config.sender, "finished.json"]))
        self.path, self.shots = Path(config.spool.path, name), dict[int, str]()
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
        if shots != self.shots:
            self.shots = shots  # first: a full disk must not have one shot sent over and over
            try:
                write_durably(self.path, msgspec.json.encode(_Content(VERSION, shots)))
            except OSError as error:
                raise StoreError(
                    f"cannot write {self.path} ({error.strerror}): mend that, or a restart will "
                    "offer finished shots again"
                ) from None
