"""Results as xarray objects: those of a stored run, and those of an array in memory.

This package reads the store. What follows from the spectra is computed in `delta.physics`.
"""
