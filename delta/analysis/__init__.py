"""Plans the analyses that a config asks for, and computes them on a chunk's samples."""
