"""Results as xarray objects: of a stored run, or of an array in memory."""
