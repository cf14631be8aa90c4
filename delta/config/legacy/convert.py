"""Writes a config of the original Delta in the current form, for the `convert-config` command."""

import json
import logging
import os
from pathlib import Path

import yaml

from delta.config.documents import is_yaml, read_document
from delta.config.legacy.loading import translate
from delta.config.legacy.storage import MONGO_SECRET_FILE, uses_mongo
from delta.config.legacy.transport import HopSections
from delta.config.settings import Config
from delta.config.spelling import coerce
from delta.config.storage_settings import MONGO_URI_VARIABLE
from delta.config.validation import type_info
from delta.errors import InputError

log = logging.getLogger(__name__)


def converted_text(path: Path, sections: HopSections, out: Path | None) -> str:
    """Return the original config at `path` in the current form. The config must be valid.

    The text is meant for the file `out`, whose suffix selects JSON or YAML. Relative paths are
    changed to lead to the same places from there. None stands for JSON in the working folder.
    """
    new = translate(read_document(path), path, sections)
    document = coerce(new.document, type_info(Config))
    folder = out.absolute().parent if out else Path.cwd()
    for section in document.values():
        old_path = section.get("path") if isinstance(section, dict) else None
        if old_path and not old_path.startswith(("/", "~", "$")):
            section["path"] = os.path.relpath(old_path, folder)
    if uses_mongo(new):
        log.warning(
            "%s is not copied: set %s to mongodb://USER:PASSWORD@HOST:PORT/DATABASE",
            MONGO_SECRET_FILE,
            MONGO_URI_VARIABLE,
        )
    if out and is_yaml(out):
        return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
    return json.dumps(document, indent=2) + "\n"


def write_converted(text: str, out: Path) -> None:
    """Write a converted config to a new file. An existing file is never replaced."""
    try:
        with out.open("x") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {out} ({error.strerror}): choose another --out") from None
