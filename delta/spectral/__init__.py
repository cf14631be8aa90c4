"""Spectral estimators: arrays in, arrays out. docs/maths.md fixes every sign and scale."""
