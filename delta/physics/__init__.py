"""Physics from spectra: averages, maps, images and modes.

These functions take arrays and their labels (channels, frequencies and times), and know no store.
Long inputs come one chunk at a time, so that memory does not grow with the length of a shot.
docs/physics.md defines each quantity.
"""
