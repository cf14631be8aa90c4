"""The table of engines, which carry chunks from one role to the next."""

ENGINES = dict.fromkeys(("DataMan", "SST", "BP5", "BP4", "HDF5"))
