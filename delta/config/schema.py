"""The settings as a JSON Schema, for editors. It has the clean forms only."""

from typing import Any

import msgspec

from delta.config.settings import Config
from delta.registry.analyses import ANALYSIS_KINDS
from delta.registry.sources import SOURCE_KINDS


def config_schema() -> dict[str, Any]:
    sections = msgspec.json.schema(Config)["$defs"]
    root = sections.pop("Config")
    root["properties"]["$schema"] = {"type": "string"}
    # A package may add others.
    sections["AnalysisSettings"]["properties"]["kind"]["examples"] = list(ANALYSIS_KINDS)
    sections["SourceSettings"]["properties"]["kind"]["examples"] = list(SOURCE_KINDS)
    # A sender says only what differs, so either may lack what the other has.
    sections["SourceSettings"]["required"] = sections["SenderSettings"]["required"] = []
    names = {"type": "array", "items": {"type": ["string", "integer"]}}
    root["properties"]["senders"] = {
        "anyOf": [root["properties"]["senders"], names, {"type": "integer"}]
    }
    alone = {"required": ["source"], "properties": {"source": {"required": ["kind"]}}}
    root |= {"required": [], "anyOf": [alone, {"required": ["senders"]}]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "A Delta config",
        "$defs": sections,
    }
