"""Reads equilibria from G-EQDSK files and from EFIT's MDSplus trees, and profiles of Te."""
