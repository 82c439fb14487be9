"""Builds the extensions: one from each file in csrc/cython and csrc/bindings. Metadata is in pyproject.toml."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext


def list_sources(pattern: str) -> list[str]:
    return sorted(path.as_posix() for path in Path("csrc").glob(pattern))


# No -march: csrc/simd/each_isa.hpp compiles the kernels once for each instruction set.
FLAGS = ("-std=c++20", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi")
BOUNDS_CHECKS = bool(os.environ.get("DFFDM_BOUNDS_CHECKS"))
CYTHON_DIRECTORY = "build/checked" if BOUNDS_CHECKS else "build"
INCLUDE_DIRECTORIES = ["csrc", f"{CYTHON_DIRECTORY}/csrc/cython"]  # Cython writes its API headers to the second
COMMON = {"include_dirs": INCLUDE_DIRECTORIES, "extra_compile_args": list(FLAGS), "language": "c++"}


class BuildWithZig(build_ext):
    """For Windows. Microsoft's compiler lacks the vector extensions, and PyPI's ziglang holds Clang and its libraries.

    setuptools looks for Visual Studio only once it compiles, and the flags that pybind11 adds for it are not used.
    """

    def build_extension(self, extension: Extension) -> None:
        if self.plat_name != "win-amd64":
            raise SystemExit(f"On Windows, dffdm needs Python for x86-64, and this one is for {self.plat_name}.")
        if sysconfig.get_config_var("Py_GIL_DISABLED"):  # it would link to the usual Python's library, and crash
            raise SystemExit("On Windows, dffdm needs the usual Python, and this one is free-threaded.")
        output = Path(self.get_ext_fullpath(extension.name))
        linked = Path(self.build_temp, output.name)  # the linker leaves an import library beside it
        for directory in (output.parent, linked.parent):
            directory.mkdir(parents=True, exist_ok=True)
        command = [
            *(sys.executable, "-m", "ziglang", "c++", "-target", "x86_64-windows-gnu", "-mcpu=baseline"),
            *(*FLAGS, "-shared", "-s", "-DNDEBUG", "-D_USE_MATH_DEFINES"),
            "-DMS_WIN64=",  # Python's headers set it only for Microsoft's compiler
            *(f"-I{directory}" for directory in (*extension.include_dirs, *self.include_dirs)),
            *extension.sources,
            *(
                f"-L{directory}"
                for directory in self.library_dirs
                if Path(directory).name == "libs" and Path(directory).is_dir()
            ),
            f"-lpython{sys.version_info.major}{sys.version_info.minor}",
            *("-o", str(linked)),
        ]
        subprocess.run(command, check=True)
        self.copy_file(linked, output)


cython_extensions = cythonize(
    [Extension(f"dffdm._native.{Path(source).stem}", [source], **COMMON) for source in list_sources("cython/*.pyx")],
    build_dir=CYTHON_DIRECTORY,
    compiler_directives={"language_level": 3, "boundscheck": BOUNDS_CHECKS, "wraparound": False, "cdivision": True},
)
SOURCE_DIRECTORIES = {"engine": ["engine"], "image": ["image"], "cascade": ["cascade", "image"]}
pybind_extensions = [
    Pybind11Extension(
        f"dffdm._native.{name}",
        [
            f"csrc/bindings/{name}.cpp",
            *(source for directory in directories for source in list_sources(f"{directory}/*.cpp")),
        ],
        cxx_std=20,
        **COMMON,
    )
    for name, directories in SOURCE_DIRECTORIES.items()
]
for extension in (
    *cython_extensions,
    *pybind_extensions,
):  # only now, or Cython would copy the headers and Clang would include both
    extension.depends = list_sources("**/*.hpp")

with ParallelCompile():
    setup(
        packages=[*find_packages(include=["dffdm*"]), "dffdm.kernels"],
        package_dir={"dffdm.kernels": "kernels"},
        package_data={"": ["*.cl", "*.css", "*.html", "*.js", "*.pyi", "*.safetensors", "py.typed"]},
        include_package_data=False,
        ext_modules=[*cython_extensions, *pybind_extensions],
        cmdclass={"build_ext": BuildWithZig} if sys.platform == "win32" else {},
    )
