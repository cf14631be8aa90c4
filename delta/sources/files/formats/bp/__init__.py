"""ADIOS2's BP files: `format` lists their arrays, which a child process in `helper` reads."""

# A request reads 256 MB at most, so this allows for a very slow disk.
TIMEOUT_S = 60
