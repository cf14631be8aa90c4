"""Two complete array file formats: a text file, and a folder."""

import numpy as np

from delta.sources.conventions.variables import Group
from delta.sources.files.formats.base import ArrayFormat, starts_with


class TableFormat(ArrayFormat):
    """Text with the heading "time NAME NAME ...", and a line for each time."""

    def recognises(self, path):
        return starts_with(path, b"time ")

    def open(self, path, settings, resources):
        with path.open() as file:
            names = file.readline().split()[1:]
            columns = np.loadtxt(file, unpack=True)
        return Group.of({"data": columns[1:], "time": columns[0], "names": np.array(names)})


class FolderFormat(ArrayFormat):
    """A folder with a .npy file for each array."""

    def recognises(self, path):
        return (path / "fs.npy").is_file()

    def open(self, path, settings, resources):
        return Group.of({file.stem: np.load(file) for file in path.glob("*.npy")})
