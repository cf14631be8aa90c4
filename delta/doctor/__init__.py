"""The `doctor` command's checks of this machine, and of the peers and the store of a config."""
