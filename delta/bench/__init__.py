"""Benchmarks: ratios of contenders, measured side by side in one run."""
