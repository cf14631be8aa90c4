"""Computes the signal, spectra and analyses of any time window from a run's stored samples."""
