"""The usual names of what lies beside the samples: the time, the rate, names and positions."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from delta.sources.conventions.units import (
    LENGTH_UNITS,
    RATE_UNITS,
    TIME_UNITS,
    Unit,
    split_label,
    squash,
)

Role = Literal["time", "rate", "interval", "start", "names", "R", "z"]

# Each role's names, squashed. The first is Delta's own, and has no other meaning. The others may
# have one, as T has for a temperature, so they count only if the array fits the role.
NAMES: dict[Role, list[str]] = {
    "time": [
        *("time", "times", "t", "tt", "timebase", "timeaxis", "timevector", "timevec", "tvec"),
        *("taxis", "timestamp", "timestamps", "seconds", "elapsedtime", "relativetime", "dimof"),
        *("zeit", "temps", "tiempo", "tempo"),
    ],
    "rate": [
        *("fs", "samplerate", "samplingrate", "samplefrequency", "samplingfrequency"),
        *("samplefreq", "samplingfreq", "fsample", "fsamp", "srate", "framerate", "fps"),
    ],
    "interval": [
        *("dt", "deltat", "sampleinterval", "samplinginterval", "sampleperiod", "samplingperiod"),
        *("timestep", "tinterval", "xincrement", "xinc"),
    ],
    "start": ["t0", "tstart", "starttime", "timestart", "xorigin", "xorg"],
    "names": [
        *("names", "channelnames", "channelname", "channel", "channels", "chnames", "labels"),
        *("channellabels", "channelids", "channelid"),
    ],
    "R": ["r", "rpos", "majorradius", "rmajor"],
    "z": ["z", "zpos"],
}
UNITS: dict[Role, Mapping[str, Unit]] = {
    "time": TIME_UNITS,
    "rate": RATE_UNITS,
    "interval": TIME_UNITS,
    "start": TIME_UNITS,
    "names": {},
    "R": LENGTH_UNITS,
    "z": LENGTH_UNITS,
}


@lru_cache(maxsize=4096)
def role_of(name: str) -> Role | None:
    """Return what an array of this name usually holds, or None. The name may end in a unit."""
    for role, names in NAMES.items():
        if squash(name) in names or squash(split_label(name, UNITS[role])[0]) in names:
            return role
    return None


def is_own_name(name: str, role: Role) -> bool:
    """Return whether this is Delta's own name for the role, in any letter case."""
    return name.lower() == NAMES[role][0]


def mentions_time(name: str) -> bool:
    """Return whether a name is a time's, or has that word in it, as "time_mirnov" has."""
    words = re.split(r"[\W_\d]+|(?<=[a-z])(?=[A-Z])", name)
    has_word = any(word.lower() in ("time", "times", "timebase") for word in words)
    return role_of(name) == "time" or (has_word and role_of(name) is None)
