"""Averages spectra over time, from a run's stored results where it can, or else its samples."""
