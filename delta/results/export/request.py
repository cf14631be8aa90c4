"""The times, frequencies, channels and settings that a user asks to export."""

from dataclasses import dataclass

import msgspec

from delta.config.analyses import AnalysisSettings
from delta.config.section import Interval
from delta.config.settings import Config
from delta.model.channels import Channels, Indices
from delta.results.arguments import (
    Range,
    Steps,
    StftChanges,
    Windows,
    validate_preprocess,
    validate_selection,
    validate_stft,
    validate_windows,
)


@dataclass(frozen=True)
class Request:
    """The arguments of `Run.export` that select a part of a run, and say how to analyse it.

    Attributes
    ----------
    windows_s
        The time windows, or None for the whole run.
    selection
        The band, the pairs and the channels.
    stft, preprocess
        The changes to the run's STFT, and the steps in place of its own, as the user gave them.
    """

    windows_s: list[Interval] | None
    selection: AnalysisSettings
    stft: StftChanges
    preprocess: Steps

    @classmethod
    def of(
        cls,
        time_s: Windows,
        band_hz: Range,
        stft: StftChanges,
        preprocess: Steps,
        **channels: object,
    ) -> "Request":
        """Check a user's arguments. `channels` are `ref`, `cmp`, `pairs` and `channels`."""
        selection = validate_selection(None, band_hz, **channels)
        return cls(validate_windows(time_s), selection, stft, preprocess)

    @property
    def given_options(self) -> list[str]:
        """The names of the options that the user gave, apart from the time windows."""
        selected = ("channels", "band_hz", "ref", "cmp", "pairs")
        values = {name: getattr(self.selection, name) for name in selected}
        values |= {"stft": self.stft, "preprocess": self.preprocess}
        return [name for name, value in values.items() if value is not None]

    def describe(self, settings: Config) -> str:
        """Return the windows and the given options as JSON. `settings` are those of the run."""
        values = {
            "stft": validate_stft(self.stft, settings.stft),
            "preprocess": validate_preprocess(self.preprocess, settings.preprocess),
        }
        values = msgspec.structs.asdict(self.selection) | values
        given = {name: values[name] for name in self.given_options}
        return msgspec.json.encode({"time_s": self.windows_s, **given}).decode()

    def rows(self, channels: Channels) -> Indices:
        """Return the rows of the wanted channels, or raise InputError if one is unknown."""
        return channels.select(self.selection.channels, "channels")
