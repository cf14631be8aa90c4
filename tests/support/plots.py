"""Draw a run's views, and read the numbers back from the pictures."""

import numpy as np
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

import delta


def store_folder(run):
    return run.config["storage"]["path"]


def drawn(run, view, **choice):
    ax = Figure().subplots()
    assert delta.plot(run, view, ax, **choice) is ax
    return ax


def colours(ax):
    """Return the heatmaps' values. Some must be finite, since two arrays of NaN count as close."""
    meshes = [each for each in ax.collections if isinstance(each, QuadMesh)]
    values = np.hstack([mesh.get_array().filled(np.nan) for mesh in meshes])
    assert np.isfinite(values).any()
    return values
