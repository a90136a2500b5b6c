"""Builds the compiled modules through CMake. The metadata is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()


class CMakeBuild(build_ext):
    def run(self) -> None:
        # The modules are CMake's to list: the CUDA one exists only where nvcc does.
        in_source = self.inplace or self.editable_mode
        prefix = ROOT if in_source else Path(self.build_lib).resolve()
        options = [
            "-GNinja",
            "--fresh",  # pip's build environment, and the tools in it, move on every install
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run(["cmake", "-S", ROOT, "-B", self.build_temp, *options], check=True)
        subprocess.run(["cmake", "--build", self.build_temp], check=True)
        subprocess.run(["cmake", "--install", self.build_temp, "--prefix", prefix], check=True)


setup(ext_modules=[Extension("facedet_fast._core", [])], cmdclass={"build_ext": CMakeBuild})
