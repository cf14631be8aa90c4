"""The build of kernels/, once for each precision and instruction set.

The rest of the package's set-up is in pyproject.toml.
"""

import copy
import os
import platform
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"]

# Do not add -ffast-math: NaN marks an undefined result, and must propagate.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"]


class BuildWithOpenMP(build_ext):
    """A build step that compiles the extensions in parallel, with OpenMP if the compiler has it."""

    def build_extensions(self) -> None:
        """Add the OpenMP flags if they work, and build all extensions."""
        if self._has_openmp():
            for extension in self.extensions:
                extension.extra_compile_args.append("-fopenmp")
                extension.extra_link_args.append("-fopenmp")
        else:
            warnings.warn("No OpenMP in this compiler: the kernels get one thread.", stacklevel=1)
        self.parallel = os.cpu_count()
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        """Translate one extension from Cython to C, and compile it."""
        # One source becomes several modules, and cythonize would translate them one at a time.
        # The path is the same in every kind of install, so that a compiler's cache knows the file.
        translated = Path("build", "cython", f"{ext.name}.c")
        translated.parent.mkdir(parents=True, exist_ok=True)
        cython = [sys.executable, "-m", "cython", f"--module-name={ext.name}", "-o", translated]
        subprocess.run([*cython, *ext.sources], check=True)
        c_extension = copy.copy(ext)
        c_extension.sources = [str(translated)]
        super().build_extension(c_extension)

    def _has_openmp(self) -> bool:
        """Return whether a small OpenMP program compiles and links."""
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_thread_num(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                return False
        return True


def kernel_extension(name: str, source: str, flags: list[str]) -> Extension:
    """Return the extension delta.spectral.`name`, built from a file in kernels/ with `flags`."""
    return Extension(
        f"delta.spectral.{name}",
        [f"kernels/{source}"],
        include_dirs=["kernels"],
        depends=sorted(map(str, Path("kernels").iterdir())),
        extra_compile_args=FLAGS + flags,
    )


setup(
    cmdclass={"build_ext": BuildWithOpenMP},
    ext_modules=[
        kernel_extension("_cpu", "cpu.pyx", []),
        *(
            kernel_extension(
                f"_{precision}_{name}", "kernels.pyx", [f"-DREAL_BYTES={size}", *flags]
            )
            for precision, size in (("single", 4), ("double", 8))
            for name, flags in INSTRUCTION_SETS.items()
        ),
    ],
)
