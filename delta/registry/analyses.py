"""The table of analysis families."""

PAPER_ANALYSES = ("cross_power", "coherence", "cross_phase", "cross_correlation")


ANALYSIS_KINDS = (
    *(*PAPER_ANALYSES, "cross_spectrum", "correlation_coefficient", "phase_locking"),
    *("bicoherence", "bicoherence_sum", "skw"),
    *("auto_power", "band_rms", "skewness", "kurtosis", "signal"),
)
