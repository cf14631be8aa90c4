"""The state of a translation, and the matching of the original Delta's keys.

Users of the original switch a section off by renaming it, as in `no_wavelet`. So an unknown key is
ignored, unless it is so close to a known one that it is probably a typing error.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any

from delta.config.documents import Document
from delta.errors import InputError
from delta.model.names import match_name, normalise_name

# These are too far from the real name to count as typing errors, but are not meant as "off".
COMMON_MISTAKES = {
    "crosscorrelation": "crosscorr",
    "preprocessing": "preprocess",
    "ref": "ref_channels",
    "cmp": "cmp_channels",
}


@dataclass
class Translation:
    """A config in the current form, as it is built from one of the original Delta.

    Attributes
    ----------
    document : dict
        The new config. Its paths are those of the original, so relative to the working folder.
    analyses : list of dict
        The entries of `analysis` so far.
    ignored : list of str
        The dotted keys that were switched off or unknown.
    warnings : list of str
        Messages for the user.
    """

    document: Document = field(default_factory=dict)
    analyses: list[Document] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read_section(
        self, section: Any, key: str, used: Iterable[str], unused: Iterable[str] = ()
    ) -> Document:
        """Return the entries of a section that have an effect, under their standard spelling.

        Parameters
        ----------
        section : Any
            The section as the file has it.
        key : str
            The section's dotted key, for messages.
        used : iterable of str
            The keys to return.
        unused : iterable of str
            The keys that are valid but have no effect. Any further key is added to `ignored`, or
            refused if it looks like a typing error.
        """
        if not isinstance(section, dict):
            raise InputError(f"{key} is missing or not a section: write it as {{...}}")
        known = [*used, *unused]
        prefix = f"{key}." if key else ""
        entries = {}
        for raw_key, value in section.items():
            typed = str(raw_key).strip()
            # A punctuation mark before or after the name switches it off.
            is_unmarked = re.fullmatch(r"[^\W_](.*[^\W_])?", typed)
            name = match_name(typed, known) if is_unmarked else typed
            if name in entries:
                raise InputError(f"{prefix}{name} appears twice, also as {typed!r}: remove one")
            if name in known:
                entries[name] = value
            elif meant := _intended_key(name, known):
                raise InputError(
                    f"{prefix}{name} is not a known key: did you mean {meant!r}? "
                    f"To switch that off, write no_{meant}"
                )
            else:
                self.ignored.append(f"{prefix}{name}")
        return {name: value for name, value in entries.items() if name not in unused}


def _intended_key(typed: str, known: list[str]) -> str | None:
    """Return the known key that `typed` misses by a letter or two, unless it is switched off."""

    def distance(name: str) -> int:
        a = normalise_name(typed)
        b = normalise_name(name)
        n_same = sum(block.size for block in SequenceMatcher(None, a, b).get_matching_blocks())
        return max(len(a), len(b)) - n_same

    meant = COMMON_MISTAKES.get(normalise_name(typed))
    if meant in known:
        return meant
    if len(typed) > 100 or is_switched_off(typed, known):
        return None
    nearest = min(known, key=distance)
    max_distance = 2 if len(nearest) > 6 else 1
    return nearest if distance(nearest) <= max_distance else None


def is_switched_off(typed: str, known: list[str]) -> bool:
    """Return whether `typed` is a known name with a word or a punctuation mark joined on.

    A suffix of two letters does not count, because it may be a typing error for `_cy` or `_cu`.
    The word `_no` does.
    """
    names = "|".join(map(re.escape, known))
    pattern = rf"(.*[\W_]|no)({names})|({names})[\W_](?!(?!no)[a-z]{{2}}$|c[yu].$).*"
    return bool(re.fullmatch(pattern, typed, re.IGNORECASE | re.DOTALL))
