"""Describes the config as a JSON Schema, for editors."""

from typing import Any

import msgspec

from delta.config.settings import Config
from delta.registry.analyses import analysis_kinds
from delta.registry.sources import SOURCE_KINDS


def config_schema() -> dict[str, Any]:
    """Return the schema. It allows only the standard spellings, though the loader takes more."""
    sections = msgspec.json.schema(Config)["$defs"]
    root = sections.pop("Config")
    root["properties"]["$schema"] = {"type": "string"}
    # The kinds are only examples, because a plugin may add others.
    sections["AnalysisSettings"]["properties"]["kind"]["examples"] = list(analysis_kinds())
    sections["SourceSettings"]["properties"]["kind"]["examples"] = list(SOURCE_KINDS)
    # A sender gives only what differs from the top level, so a key may be missing from either.
    sections["SourceSettings"]["required"] = []
    sections["SenderSettings"]["required"] = []
    names = {"type": "array", "items": {"type": ["string", "integer"]}}
    root["properties"]["senders"] = {
        "anyOf": [root["properties"]["senders"], names, {"type": "integer"}]
    }
    single_source = {"required": ["source"], "properties": {"source": {"required": ["kind"]}}}
    root |= {"required": [], "anyOf": [single_source, {"required": ["senders"]}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "A Delta config",
        "$defs": sections,
    }
