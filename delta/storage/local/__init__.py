"""The local store, which keeps each run in a folder."""
