"""The command `reanalyze`, which makes a new run from the samples of a stored one."""
