"""Translates the original Delta's form of 2022, with `diagnostic`, `preprocess` and `analysis`."""

from delta.config.documents import Document
from delta.config.legacy import common
from delta.config.legacy.keys import Translation
from delta.config.legacy.preprocessing import translate_preprocessing
from delta.errors import InputError
from delta.model.names import normalise_name

# Any of these sections marks a config as being of this form.
MARKER_KEYS = ("diagnostic", "preprocess", "analysis")
TOP_KEYS = (*MARKER_KEYS, "storage")
# The kinds that each of the original's kernels computes. The suffixes stand for Cython and CUDA.
KERNELS = {
    **{
        name + suffix: [kind]
        for name, kind in common.PAIR_KINDS.items()
        for suffix in ("", "_cy", "_cu")
    },
    "spectral_GAP": ["coherence", "cross_phase", "cross_power"],
    **{name: [kind] for name, kind in common.OTHER_KINDS.items()},
}


def translate(new: Translation, top: Document) -> None:
    """Add the source, the preprocessing and the analyses of the config `top` to `new`."""
    used = ["name", "shotnr", "dev", "datasource"]
    diagnostic = new.read_section(top.get("diagnostic"), "diagnostic", used)
    if normalise_name(diagnostic.get("name", "kstarecei")) != "kstarecei":
        raise InputError(
            f"diagnostic.name {diagnostic['name']!r} is not known: write kstarecei, or use "
            'today\'s form with source.kind "array"'
        )
    key = "diagnostic.datasource"
    source = new.read_section(diagnostic.get("datasource"), key, common.SOURCE_KEYS, ["datatype"])
    common.translate_source(new, diagnostic, source, key)
    if "dev" in diagnostic:
        new.document["source"]["attributes"] = {"dev": diagnostic["dev"]}
    translate_preprocessing(new, top.get("preprocess", {}))
    for name, section in new.read_section(top.get("analysis", {}), "analysis", KERNELS).items():
        if name.endswith(("_cu", "_GAP")):
            new.document["device"] = "gpu"
        for kind in KERNELS[name]:
            common.translate_analysis(new, kind, section, f"analysis.{name}")
