"""Detects a config of the original Delta, and translates it into the current form."""

import logging
import os
from pathlib import Path

from delta.config.documents import Document
from delta.config.legacy import form_2020, form_2022
from delta.config.legacy.keys import Translation
from delta.config.legacy.storage import read_mongo_uri, translate_storage, uses_mongo
from delta.config.legacy.transport import (
    KSTAR_FLAG,
    RX_SECTION,
    TX_SECTION,
    USUAL_SECTIONS,
    HopSections,
    translate_hops,
)
from delta.errors import InputError
from delta.model.names import match_name, normalise_name
from delta.runtime.status_channel import is_supervised

log = logging.getLogger(__name__)

# Only the original's forms have these keys at their top level.
MARKER_KEYS = (
    *("diagnostic", "shotnr", "task_list", "fft_params", "ECEI_cfg", "ECEI"),
    *(RX_SECTION, TX_SECTION),
)


def is_original(document: Document) -> bool:
    """Return whether a config is in one of the original Delta's forms."""
    return any(match_name(key, MARKER_KEYS) in MARKER_KEYS for key in document)


def section_flags(document: Document, role: str) -> list[str]:
    """Return the flags that make a role use the transport section that a processor reads."""
    return [KSTAR_FLAG] if role == "generator" and is_original(document) else []


def require_current_form(document: Document, path: Path) -> None:
    """Raise InputError if the config that was read from `path` is in one of the old forms."""
    if is_original(document):
        raise InputError(f"{path} is in the original Delta's form: run convert-config first")


def load_original(document: Document, path: Path, sections: HopSections) -> tuple[Document, Path]:
    """Translate the config that was read from `path`, and tell the user what differs.

    Returns
    -------
    document : dict
        The config in the current form, with the credentials of a `mongo_secret` file.
    folder : Path
        The folder that its paths are relative to. As in the original, it is the working folder.
    """
    new = translate(document, path, sections)
    if uses_mongo(new):
        new.document["storage"]["uri"] = read_mongo_uri([Path.cwd(), path.parent])
    if not is_supervised():  # A supervisor has loaded the same config, and has said this already.
        log.info(
            "%s is in the original Delta's form. Its coherence, cross-phase, cross-power and "
            "cross-correlation are corrected here, and differ: see docs/migration.md",
            path,
        )
        if new.ignored:
            log.info("switched off or unknown, and ignored: %s", ", ".join(new.ignored))
        for warning in new.warnings:
            log.warning("%s", warning)
    return new.document, Path.cwd()


def translate(document: Document, path: Path, sections: HopSections) -> Translation:
    """Translate the config that was read from `path`. The result holds no credentials."""
    new = Translation()
    is_2022 = any(normalise_name(key) in form_2022.MARKER_KEYS for key in document)
    top_keys = form_2022.TOP_KEYS if is_2022 else form_2020.TOP_KEYS
    chosen_sections = filter(None, (sections.transport, sections.relay))
    top = new.read_section(document, "", [*top_keys, *USUAL_SECTIONS, *chosen_sections])
    source_keys = translate_hops(new, top, sections)
    if is_2022:
        form_2022.translate(new, top)
    else:
        form_2020.translate(new, top, source_keys)
    if not new.analyses:
        raise InputError("no analysis is switched on: give one its real name again")
    new.document["analysis"] = new.analyses
    if top.get("storage") is not None:
        translate_storage(new, top["storage"])

    # A source file that is not in the working folder may lie beside the config.
    source = new.document["source"]
    beside = path.parent / str(source["path"])
    if not os.path.exists(str(source["path"])) and os.path.exists(beside):  # noqa: PTH110  (never raises)
        source["path"] = str(beside)
    return new
