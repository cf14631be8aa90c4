"""The tables of source kinds and of array file formats."""

SOURCE_KINDS = dict.fromkeys(("kstar_ecei", "array", "live"))
