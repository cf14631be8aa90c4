"""The table of analysis families. docs/maths.md defines the analyses.

A family is a set of analysis kinds that are computed in one way. A new family is one module with a
subclass of `delta.analysis.families.base.Batch`, and one entry in `FAMILIES`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from delta.model.channels import PairRule
from delta.model.output import Over, Swap


@dataclass(frozen=True, kw_only=True)
class KindSpec:
    """The facts about one value of an analysis's `kind` that the config and the readers need.

    Attributes
    ----------
    unit : str
        The unit of the result, in which "{}" stands for the unit of the signal.
    over : "pair", "channel" or None
        What the result has one row for. With None, it has no rows, only its axes.
    default_pairs : str or None
        The pairs that are analysed if the config chooses none. Over pairs, None means "all".
        Otherwise None means that the analysis takes `channels`, and not `ref`, `cmp` and `pairs`.
    needs_neighbours : bool
        Whether the pairs should be neighbours. `channels`, or `ref` with `pairs`, then limits them.
    settings : tuple of str
        The config keys that apply, apart from `kind`, `name`, `when` and those that choose rows.
        A family whose parameters have no config key lists "options" here.
    swap : str
        What exchanging ref and cmp does to a pair's values: "nothing", "conjugate", "negate",
        "reverse" (along the last axis), or "unknown" if one order does not give the other.
    is_complex : bool
        Whether the values are complex.
    extra_outputs : mapping of str to str
        Kinds of the same family that are stored with this one, by the suffix of their name.
    has_significance : bool
        Whether the result gets the coherence's significance level as a coordinate.
    is_drawn_from_0_to_1 : bool
        Whether plots use the fixed range from 0 to 1, and not the range of the values.
    is_signal : bool
        Whether the values are the samples themselves, from which movie frames can be drawn.
    average_attribute : str or None
        The attribute of `delta.physics.averages.Average` that gives the result from mean spectra.
    is_mean_of_segments : bool
        Whether the result is a plain mean over the segments and the pairs.
    moment_order : int or None
        The order of the standardised moment of the samples, if the result is one.

    Notes
    -----
    With any of the last four, `Run.analyze` can combine a long window from blocks. For any other
    kind it holds the whole window in memory, up to a limit.
    """

    unit: str
    over: Over
    default_pairs: PairRule | None = None
    needs_neighbours: bool = False
    settings: tuple[str, ...] = ()
    swap: Swap = "nothing"
    is_complex: bool = False
    extra_outputs: Mapping[str, str] = field(default_factory=dict)
    has_significance: bool = False
    is_drawn_from_0_to_1: bool = False
    is_signal: bool = False
    average_attribute: str | None = None
    is_mean_of_segments: bool = False
    moment_order: int | None = None

    @property
    def takes_pairs(self) -> bool:
        """Whether the analysis is of pairs of channels, and not of single channels."""
        return self.over == "pair" or self.default_pairs is not None

    @property
    def config_keys(self) -> set[str]:
        """All the keys that an entry of `analysis` may have with this kind."""
        row_keys = ("ref", "cmp", "pairs") if self.takes_pairs else ("channels",)
        limits = ("channels",) if self.needs_neighbours else ()
        return {"kind", "name", "when", *row_keys, *limits, *self.settings}


@dataclass(frozen=True, kw_only=True)
class FamilySpec:
    """One analysis family: the class that computes it, and the kinds that it offers.

    Attributes
    ----------
    batch_class : str
        The subclass of `Batch`, as "module:attribute".
    kinds : mapping of str to KindSpec
        The kinds, by the name that a config gives as `kind`. No two families may share a name.
    """

    batch_class: str
    kinds: Mapping[str, KindSpec]


DENSITY = "({})^2/Hz"  # The unit of a spectral density.
BAND = ("band_hz",)
LAGS = ("max_lag_s",)

FAMILIES = {
    "cross": FamilySpec(
        batch_class="delta.analysis.families.cross:CrossBatch",
        kinds={
            "cross_power": KindSpec(
                unit=DENSITY, over="pair", settings=BAND, average_attribute="cross_power"
            ),
            "coherence": KindSpec(
                unit="1",
                over="pair",
                settings=BAND,
                has_significance=True,
                is_drawn_from_0_to_1=True,
                average_attribute="coherence",
            ),
            "cross_phase": KindSpec(
                unit="rad", over="pair", settings=BAND, swap="negate", average_attribute="phase"
            ),
            "cross_correlation": KindSpec(
                unit="({})^2",
                over="pair",
                settings=LAGS,
                swap="reverse",
                average_attribute="correlation",
            ),
            "cross_spectrum": KindSpec(
                unit=DENSITY,
                over="pair",
                settings=BAND,
                swap="conjugate",
                is_complex=True,
                average_attribute="S",
            ),
            "correlation_coefficient": KindSpec(
                unit="1",
                over="pair",
                settings=LAGS,
                swap="reverse",
                average_attribute="correlation_coefficient",
            ),
            "phase_locking": KindSpec(
                unit="1", over="pair", settings=BAND, is_drawn_from_0_to_1=True
            ),
        },
    ),
    "bicoherence": FamilySpec(
        batch_class="delta.analysis.families.bicoherence:BicoherenceBatch",
        kinds={
            "bicoherence": KindSpec(
                unit="1",
                over="pair",
                default_pairs="self",
                settings=BAND,
                swap="unknown",
                extra_outputs={"_sum": "bicoherence_sum"},
                is_drawn_from_0_to_1=True,
            ),
            "bicoherence_sum": KindSpec(
                unit="1", over="pair", default_pairs="self", settings=BAND, swap="unknown"
            ),
        },
    ),
    "wavenumber": FamilySpec(
        batch_class="delta.analysis.families.wavenumber:WavenumberBatch",
        kinds={
            "skw": KindSpec(
                unit=DENSITY,
                over=None,
                default_pairs="vertical",
                needs_neighbours=True,
                settings=("band_hz", "max_wavenumber_per_m", "wavenumbers"),
                is_mean_of_segments=True,
            ),
        },
    ),
    "power": FamilySpec(
        batch_class="delta.analysis.families.power:PowerBatch",
        kinds={
            "auto_power": KindSpec(
                unit=DENSITY, over="channel", settings=BAND, average_attribute="Sxx"
            ),
            "band_rms": KindSpec(
                unit="{}", over="channel", settings=BAND, average_attribute="ref_rms"
            ),
        },
    ),
    "moments": FamilySpec(
        batch_class="delta.analysis.families.moments:MomentBatch",
        kinds={
            "skewness": KindSpec(unit="1", over="channel", moment_order=3),
            "kurtosis": KindSpec(unit="1", over="channel", moment_order=4),
        },
    ),
    "samples": FamilySpec(
        batch_class="delta.analysis.families.samples:SampleBatch",
        kinds={
            "signal": KindSpec(
                unit="{}", over="channel", settings=("decimate", "time_s"), is_signal=True
            ),
        },
    ),
}

# The analyses of a config that names none. They are those of the paper on the original Delta.
PAPER_ANALYSES = ("cross_power", "coherence", "cross_phase", "cross_correlation")

_UNLISTED_KIND = KindSpec(unit="", over=None)


def analysis_kinds() -> dict[str, FamilySpec]:
    """Return the name of every kind in the table, with the family that offers it."""
    return {kind: family for family in FAMILIES.values() for kind in family.kinds}


def kind_spec(kind: str) -> KindSpec:
    """Return the table's facts about an analysis kind.

    A stored run may hold kinds that the table lacks, such as those of plug-ins. They get a spec in
    which no flag is set, so that reading a run never depends on the code that made it.
    """
    family = analysis_kinds().get(kind)
    return family.kinds[kind] if family else _UNLISTED_KIND
