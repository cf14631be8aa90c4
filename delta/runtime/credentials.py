"""Reads a secret or a password from a file or the environment, where `ps` does not show it."""

import logging
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from delta.errors import InputError

log = logging.getLogger(__name__)

MAX_LENGTH = 4096
HOW_TO_MAKE = "make one with `openssl rand -hex 32`"


@dataclass(frozen=True)
class Credential:
    """A kind of secret text, and the places where a user can give it.

    Attributes
    ----------
    noun
        What messages call it.
    setting
        The config key or the flag that names its file.
    variable
        The environment variable that holds it if no file is named.
    min_length
        The fewest characters that it may have.
    """

    noun: str
    setting: str
    variable: str
    min_length: int

    def read(self, file: str | None) -> bytes | None:
        """Return the text in `file` or else in the variable, or None if neither is given."""
        if file is not None:
            where = f"{self.setting} {file}"
            text = self._read_file(Path(file)).strip()
        elif self.variable in os.environ:
            where = self.variable
            text = os.fsencode(os.environ[self.variable]).strip()
        else:
            return None
        if not self.min_length <= len(text) <= MAX_LENGTH:
            raise InputError(
                f"{where} must hold {self.min_length} to {MAX_LENGTH} characters: {HOW_TO_MAKE}"
            )
        return text

    def _read_file(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_mode & stat.S_IROTH:
                    log.warning("everyone here can read %s: chmod 600 it", path)
                return file.read(2 * MAX_LENGTH)
        except OSError as error:
            # The message leaves out the path, in case the user gave the text itself there.
            raise InputError(
                f"{self.setting} cannot be read ({error.strerror}): "
                f"give the path of a file that holds the {self.noun}; {HOW_TO_MAKE}"
            ) from None
