"""Finds crashes in the channels' levels, times them, and tells sawteeth from ELMs.

The steps, in order, are `candidates`, `crashes`, `classification` and `timing`. Signals
without a level have `broadband_bursts` too. docs/events.md describes the method.
"""
