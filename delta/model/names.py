"""The rules for names that users type: which are allowed, and which spellings are the same."""

import re
from collections.abc import Iterable
from typing import Any

# Names become folders and database keys.
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
NAME_RULE = "use up to 100 letters, digits, '_', '.' and '-', starting with a letter or digit"


def normalise_name(name: object) -> str:
    """Return a form that is the same for `cross_phase`, `Cross-Phase` and `crossphase`."""
    return re.sub(r"[\s_-]", "", str(name)).lower()


def match_name(name: Any, known: Iterable[str]) -> Any:
    """Return the known name that `name` is a spelling of, or else `name` unchanged."""
    return next((each for each in known if normalise_name(each) == normalise_name(name)), name)
