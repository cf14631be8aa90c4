"""A live producer in place of the generator: producer -> ring -> courier -> hop, or spool."""
