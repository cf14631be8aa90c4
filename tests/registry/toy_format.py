"""Two complete array file formats: a text file, and a folder."""

import numpy as np

from delta.sources.files.formats.base import ArrayFormat, Arrays, starts_with


class TableFormat(ArrayFormat):
    """Text with the heading "time NAME NAME ...", and a line for each time."""

    def recognises(self, path):
        return starts_with(path, b"time ")

    def open(self, path, dataset, resources):
        with path.open() as file:
            names = file.readline().split()[1:]
            columns = np.loadtxt(file, unpack=True)
        return Arrays(columns[1:], {"time": columns[0], "names": np.array(names)})


class FolderFormat(ArrayFormat):
    """A folder with a .npy file for each array."""

    def recognises(self, path):
        return (path / "fs.npy").is_file()

    def open(self, path, dataset, resources):
        arrays = {file.stem: np.load(file) for file in path.glob("*.npy")}
        return Arrays(arrays[dataset], arrays)
