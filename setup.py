"""Builds kernels/ once for each precision and instruction set; the rest is in pyproject.toml."""

import os
import platform
import tempfile
import warnings
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

INSTRUCTION_SETS: dict[str, list[str]] = {"portable": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"]

# No -ffast-math: NaN marks the undefined, and must survive.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno"]


class BuildWithOpenMP(build_ext):
    """Uses OpenMP where the compiler has it."""

    def build_extensions(self) -> None:
        if self._has_openmp():
            for extension in self.extensions:
                extension.extra_compile_args.append("-fopenmp")
                extension.extra_link_args.append("-fopenmp")
        else:
            warnings.warn("No OpenMP in this compiler: the kernels get one thread.", stacklevel=1)
        self.parallel = os.cpu_count()
        super().build_extensions()

    def _has_openmp(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_thread_num(); }\n")
            try:
                objects = self.compiler.compile([str(probe)], folder, extra_postargs=["-fopenmp"])
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=["-fopenmp"])
            except (CompileError, LinkError):
                return False
        return True


def extension(name: str, source: str, flags: list[str]) -> Extension:
    # A folder each, because one source becomes several modules.
    (module,) = cythonize(
        Extension(f"delta.spectral.{name}", [f"kernels/{source}"]),
        build_dir=f"build/{name}",
        include_path=["kernels"],
        quiet=True,
    )
    # Set afterwards: cythonize remembers a source's flags, and would pass -mavx2 on to the rest.
    module.extra_compile_args = FLAGS + flags
    module.extra_link_args = []
    module.include_dirs = ["kernels"]
    module.depends = ["kernels/vector.h"]
    return module


setup(
    cmdclass={"build_ext": BuildWithOpenMP},
    ext_modules=[
        extension("_cpu", "cpu.pyx", []),
        *(
            extension(f"_{precision}_{name}", "kernels.pyx", [f"-DREAL_BYTES={size}", *flags])
            for precision, size in (("single", 4), ("double", 8))
            for name, flags in INSTRUCTION_SETS.items()
        ),
    ],
)
