"""A stand-in for a Cray's programming environment, made of a copy of this environment's MPICH.

As on Perlmutter, the compiler wrapper is named cc, there is no mpicc, and libmpi finds its
libfabric only through LD_LIBRARY_PATH, which the RPATH of conda's Python outranks.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(sys.prefix)


class StandInSite:
    """A folder with an MPI in mpich/, its libfabric in libfabric/, and the programs in `bin`."""

    def __init__(self, folder: Path) -> None:
        mpich = folder / "mpich"
        self.bin = mpich / "bin"
        self.libmpi = mpich / "lib/libmpi.so.12"
        self.libfabric = folder / "libfabric/libfabric.so.1"
        self.variables = {"CRAYPE_VERSION": "0", "LD_LIBRARY_PATH": str(self.libfabric.parent)}
        for part in (self.bin, self.libmpi.parent, self.libfabric.parent, mpich / "include"):
            part.mkdir(parents=True)

        programs = [SOURCE / "bin/mpiexec", SOURCE / "bin/hydra_pmi_proxy"]
        libmpi = SOURCE / "lib" / self.libmpi.name
        for files, part in (
            (programs, "bin"),
            ({libmpi, *_libraries_needed(libmpi, *programs)}, "lib"),
            (SOURCE.glob("include/mpi*.h"), "include"),
        ):
            for file in files:
                shutil.copy(file, mpich / part)
        self.libmpi.with_name(self.libfabric.name).rename(self.libfabric)
        self.libmpi.with_name("libmpi.so").symlink_to(self.libmpi.name)

        # Only mpi4py is built with this, and its speed does not matter here.
        flags = f"-O0 -g0 -I{mpich}/include -L{mpich}/lib -Wl,-rpath,{mpich}/lib -lmpi"
        write_compiler(self.bin / "cc", flags)


def write_compiler(path: Path, flags: str) -> None:
    """Write a script that runs gcc with `flags` after its own arguments, so that they win."""
    path.write_text(f'#!/bin/sh\nexec gcc "$@" {flags}\n')
    path.chmod(0o755)


def _libraries_needed(*files: Path) -> set[Path]:
    """Return the libraries of this environment that the files load."""
    listing = subprocess.check_output(["ldd", *files], text=True)
    libraries = map(Path, re.findall(r"=> (/.*) \(0x", listing))
    return {library for library in libraries if library.is_relative_to(SOURCE)}
