"""From the config's analyses to work on a chunk's samples."""
