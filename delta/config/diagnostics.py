"""Turns a config with `diagnostics` into that of one of them, which is a run of its own."""

from delta.config.documents import Document
from delta.config.senders import SENDER_NAME, merge_sections
from delta.config.settings import MAX_DIAGNOSTICS
from delta.errors import InputError, suggest
from delta.model.names import match_name

# A diagnostic has its own of these, or else the defaults. Its hops begin as the top level's.
OWN_KEYS = ("source", "preprocess", "stft", "analysis")
HOP_KEYS = ("transport", "relay")
# These are for the top level's channels alone.
LEFT_OUT_KEYS = (
    *("senders", "sender", "receivers", "receiver", "triage"),
    *("frames", "equilibrium", "correct_positions", "te_profile"),
)


def choose_diagnostic(document: Document) -> Document:
    """Return the settings of the diagnostic that `diagnostic` names, or else those given."""
    diagnostics = document.get("diagnostics") or {}
    if not isinstance(diagnostics, dict):
        return document  # The validation refuses it.
    _require_sound(diagnostics)
    if not document.get("diagnostic"):
        return document
    name = match_name(str(document["diagnostic"]), diagnostics)
    if name not in diagnostics:
        remedy = suggest(name, diagnostics) if diagnostics else "list it under diagnostics"
        raise InputError(f"the config has no diagnostic {name!r}: {remedy}")
    own = diagnostics[name]
    shared = {key: value for key, value in document.items() if key not in OWN_KEYS + LEFT_OUT_KEYS}
    for key in HOP_KEYS:
        if isinstance(shared.get(key), dict):  # An archive holds one stream.
            shared[key] = {k: value for k, value in shared[key].items() if k != "archive"}
    # Its ports follow those of the senders, and of the diagnostics before it.
    number = max(len(document.get("senders") or ()), 1) + list(diagnostics).index(name)
    hops = merge_sections(shared, {key: own[key] for key in HOP_KEYS if key in own}, name, number)
    hops = {key: hops[key] for key in HOP_KEYS if key in hops}
    return {**shared, **own, **hops, "diagnostic": name}


def _require_sound(diagnostics: Document) -> None:
    if len(diagnostics) > MAX_DIAGNOSTICS:
        raise InputError(f"diagnostics lists over {MAX_DIAGNOSTICS}: give the others a config")
    for name, own in diagnostics.items():
        if not SENDER_NAME.fullmatch(str(name)):
            raise InputError(f"diagnostics has {name!r:.40}: use up to 32 letters, digits and '_'")
        if not isinstance(own, dict) or "source" not in own:
            raise InputError(f"diagnostics.{name}.source is missing: add it")
        for key in own:
            if key not in OWN_KEYS + HOP_KEYS:
                remedy = suggest(str(key), OWN_KEYS + HOP_KEYS)
                raise InputError(f"diagnostics.{name}.{key} is no key of a diagnostic: {remedy}")
