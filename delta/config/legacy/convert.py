"""`convert-config`: an original Delta config, written out in today's form."""

import json
import logging
import os
from pathlib import Path

import yaml

from delta.config.documents import Document, is_yaml
from delta.config.legacy import translation as original
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.config.spelling import tidy
from delta.config.storage_settings import MONGO_URI_VARIABLE
from delta.config.validation import type_info
from delta.errors import InputError

log = logging.getLogger(__name__)


def converted_text(file: ConfigFile, out: Path | None) -> str:
    """Its paths lead to the same places from `out`, or else from the working folder."""
    if not file.is_original():
        raise InputError(f"{file.path} is in today's form already: use it as it is")
    file.load()  # which refuses what is wrong, and says what was left out
    document = tidy(file.translation().document, type_info(Config))
    home = out.absolute().parent if out else Path.cwd()
    for section in filter(lambda each: isinstance(each, dict), document.values()):
        if (path := section.get("path")) and not path.startswith(("/", "~", "$")):
            section["path"] = os.path.relpath(path, home)
    if document.get("storage", {}).get("backend") == "mongo":
        log.warning(
            "%s is not copied: set %s to mongodb://USER:PASSWORD@HOST:PORT/DATABASE",
            *(original.MONGO_SECRET, MONGO_URI_VARIABLE),
        )
    return _text(document, out)


def write_converted(file: ConfigFile, out: Path) -> None:
    text = converted_text(file, out)
    try:
        with out.open("x") as new:
            new.write(text)
    except OSError as error:
        raise InputError(f"cannot write {out} ({error.strerror}): choose another --out") from None


def _text(document: Document, out: Path | None) -> str:
    if out and is_yaml(out):
        return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)
    return json.dumps(document, indent=2) + "\n"
