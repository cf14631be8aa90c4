"""A config's paths, with `~`, variables and the shot number filled in, and made absolute."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from delta.config.hop_settings import HopSettings
from delta.config.settings import Config, SenderSettings
from delta.errors import InputError
from delta.runtime.files import VARIABLE

SHOT = re.compile(r"(?<!\$)\{shot(?::([^}]*))?\}")
SHOT_FORMAT = re.compile(r"(0?\d)?d?")


def absolute_path(key: str, template: str, folder: Path, shot: int | None) -> str:
    def number(match: re.Match[str]) -> str:
        if shot is None:
            raise InputError(f'{key} has {{shot}} but no shot is given: add "shot", or --shot N')
        if not SHOT_FORMAT.fullmatch(match[1] or ""):
            raise InputError(f"{key} has {match[0]}: write {{shot}} or {{shot:06d}}")
        return format(shot, match[1] or "")

    if "\0" in template:
        raise InputError(f"{key} has a null character: remove it")
    # One that is not set may be another site's. It is refused where the path is used.
    text = VARIABLE.sub(lambda m: os.environ.get(m[1] or m[2]) or m[0], SHOT.sub(number, template))
    return str(folder / os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on ~nobody)


def with_absolute_paths(config: Config, folder: Path) -> Config:
    def absolute(key: str, template: str) -> str:
        return absolute_path(key, template, folder, config.shot)

    def of_sender(own: Config | SenderSettings) -> dict[str, Any]:
        source = own.source
        if source.path:
            source = replace(source, path=absolute("source.path", source.path))
        if isinstance(source.positions, str):
            source = replace(source, positions=absolute("source.positions", source.positions))
        return {
            "source": source,
            "transport": with_folder("transport", own.transport),
            "relay": own.relay and with_folder("relay", own.relay),
        }

    def with_folder(key: str, hop: HopSettings) -> HopSettings:
        return replace(
            hop,
            path=absolute(f"{key}.path", hop.path or "streams"),
            secret_file=hop.secret_file and absolute(f"{key}.secret_file", hop.secret_file),
            archive=hop.archive and absolute(f"{key}.archive", hop.archive),
        )

    storage, frames = config.storage, config.frames
    if storage.path is not None or storage.spec.default_path:
        folder_name = storage.path or storage.spec.default_path or "runs"
        storage = replace(storage, path=absolute("storage.path", folder_name))
    return replace(
        config,
        **of_sender(config),
        senders={name: replace(own, **of_sender(own)) for name, own in config.senders.items()},
        spool=replace(config.spool, path=absolute("spool.path", config.spool.path)),
        storage=storage,
        frames=frames and replace(frames, path=absolute("frames.path", frames.path)),
        import_path=absolute("import_path", config.import_path),
    )
