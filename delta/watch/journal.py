"""A file that lists the shots that a role has finished, so that a restart skips them."""

from pathlib import Path

from msgspec import Struct

from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.model.messages import MalformedError
from delta.model.stored_messages import decode_stored, encode_stored
from delta.runtime.files import require_writable_folder, write_durably

VERSION = 2  # Version 1 has no checksum.


class _Version(Struct):
    """The one field that every version of a journal has."""

    version: int


class _Content(Struct, forbid_unknown_fields=True):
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
        journal has the marks of streams that replaced others, and otherwise empty strings.
    """

    def __init__(self, config: Config, role: str, kind: str = "finished") -> None:
        """Read the role's journal. A `kind` other than "finished" names another list of shots."""
        owner = f"{role}.{config.sender}" if config.sender else role
        owner = f"{owner}.{config.diagnostic}" if config.diagnostic else owner
        owner = f"{owner}.{config.receiver}" if config.receiver else owner
        self.path = Path(config.spool.path, f"{owner}.{kind}.json")
        self.shots: dict[int, str] = {}
        require_writable_folder(self.path.parent, "spool.path")
        try:
            data = self.path.read_bytes()
            if (version := decode_stored(data, _Version).version) > VERSION:
                raise InputError(f"{self.path} has version {version}: install a newer release")
            self.shots = decode_stored(data, _Content, is_required=version != 1).shots
        except FileNotFoundError:
            return
        except (OSError, MalformedError) as error:
            raise InputError(
                f"cannot read {self.path} ({error}): delete it to go through every shot again"
            ) from None

    def write(self, shots: dict[int, str]) -> None:
        """Replace the finished shots, and write the file durably if they have changed."""
        if shots != self.shots:
            # This comes first, so that a full disk does not have one shot sent over and over.
            self.shots = shots
            try:
                write_durably(self.path, encode_stored(_Content(VERSION, shots)))
            except OSError as error:
                raise StoreError(
                    f"cannot write {self.path} ({error.strerror}): fix that, or a restart will "
                    "offer finished shots again"
                ) from None
