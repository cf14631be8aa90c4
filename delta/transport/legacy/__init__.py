"""The stream of the original Delta (`protocol: plain`)."""
