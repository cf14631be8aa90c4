"""Makes a config's paths absolute, and fills in `~`, environment variables and `{shot}`."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from delta.config.hop_settings import HopSettings
from delta.config.settings import Config, SenderSettings
from delta.config.triage import ModelFile
from delta.errors import InputError
from delta.runtime.files import VARIABLE

SHOT_PLACEHOLDER = re.compile(r"(?<!\$)\{shot(?::([^}]*))?\}")
SHOT_FORMAT = re.compile(r"(0?\d)?d?")


def absolute_path(key: str, template: str, folder: Path, shot: int | None) -> str:
    """Expand the path `template`, and make it absolute from `folder`. `key` is for messages."""

    def format_shot(match: re.Match[str]) -> str:
        if shot is None:
            raise InputError(f'{key} has {{shot}} but no shot is given: add "shot", or --shot N')
        if not SHOT_FORMAT.fullmatch(match[1] or ""):
            raise InputError(f"{key} has {match[0]}: write {{shot}} or {{shot:06d}}")
        return format(shot, match[1] or "")

    if "\0" in template:
        raise InputError(f"{key} has a null character: remove it")
    text = SHOT_PLACEHOLDER.sub(format_shot, template)
    # A variable that is not set may belong to another site. It is refused where the path is used.
    text = VARIABLE.sub(lambda match: os.environ.get(match[1] or match[2]) or match[0], text)
    return str(folder / os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on ~nobody)


def with_absolute_paths(config: Config, folder: Path) -> Config:
    """Return the config with every path expanded, and made absolute from `folder`."""

    def absolute(key: str, template: str) -> str:
        return absolute_path(key, template, folder, config.shot)

    def sender_sections(sender: Config | SenderSettings) -> dict[str, Any]:
        source = sender.source
        if source.path:
            source = replace(source, path=absolute("source.path", source.path))
        if isinstance(source.positions, str):
            source = replace(source, positions=absolute("source.positions", source.positions))
        return {
            "source": source,
            "transport": resolve_hop("transport", sender.transport),
            "relay": sender.relay and resolve_hop("relay", sender.relay),
        }

    def resolve_hop(key: str, hop: HopSettings) -> HopSettings:
        return replace(
            hop,
            path=absolute(f"{key}.path", hop.path or "streams"),
            secret_file=hop.secret_file and absolute(f"{key}.secret_file", hop.secret_file),
            archive=hop.archive and absolute(f"{key}.archive", hop.archive),
        )

    storage = config.storage
    frames = config.frames
    equilibrium = config.equilibrium
    if equilibrium and isinstance(equilibrium, str | list):
        patterns = [equilibrium] if isinstance(equilibrium, str) else equilibrium
        equilibrium = [absolute("equilibrium", pattern) for pattern in patterns]
    triage = config.triage
    if triage and isinstance(triage.score, ModelFile):
        model = absolute("triage.score.model", triage.score.model)
        triage = replace(triage, score=ModelFile(model=model))
    if storage.path is not None or storage.spec.default_path:
        folder_name = storage.path or storage.spec.default_path or "runs"
        storage = replace(storage, path=absolute("storage.path", folder_name))
    return replace(
        config,
        **sender_sections(config),
        senders={
            name: replace(sender, **sender_sections(sender))
            for name, sender in config.senders.items()
        },
        spool=replace(config.spool, path=absolute("spool.path", config.spool.path)),
        storage=storage,
        equilibrium=equilibrium,
        triage=triage,
        te_profile=config.te_profile and absolute("te_profile", config.te_profile),
        frames=frames and replace(frames, path=absolute("frames.path", frames.path)),
        import_path=absolute("import_path", config.import_path),
    )
