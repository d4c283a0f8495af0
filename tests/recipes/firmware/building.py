"""Compiles firmware folders, alone or with the example program and the wheel's own runtime."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import executorch.exir
import pytest

EXAMPLE = Path(__file__).parents[3] / "examples" / "firmware"
WHEEL = Path(executorch.exir.__file__).parents[1]
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wa,--fatal-warnings"]
CXX = [
    *("g++", "-std=c++17", *WARNINGS),
    *("-DC10_USING_CUSTOM_GENERATED_MACROS", "-DNEUTRON_ALLOW_HOST_PROGRAM"),
    f"-isystem{WHEEL}/include",
    f"-isystem{WHEEL}/include/executorch/runtime/core/portable_type/c10",
]
LIBRARIES = [
    *(f"-L{WHEEL}/lib", f"-Wl,-rpath,{WHEEL}/lib", "-Wl,--no-as-needed", "-lexecutorch"),
    *("-lexecutorch_kernels_optimized", "-lexecutorch_kernels_quantized"),
]

needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not (shutil.which("g++") and shutil.which("gcc")),
    reason="needs gcc and g++ on Linux",
)
needs_cmake = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")


class SelfTest(NamedTuple):
    status: int
    text: str

    @property
    def method_pools(self):
        """The bytes used and the bytes stated, for each method."""
        found = re.findall(r"method pool: (\d+) of (\d+)", self.text)
        return [(int(used), int(stated)) for used, stated in found]


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def succeed(*command, **options):
    result = call(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def compile_backend(folder):
    paths = (f'-DPYTHON="{sys.executable}"', f'-DLITERT_SERVER="{EXAMPLE}/litert_server.py"')
    succeed(*CXX, *paths, "-c", EXAMPLE / "litert_backend.cpp", "-o", folder / "backend.o")
    return folder / "backend.o"


def self_test(folder, backend, *options):
    program = Path(folder, "self_test").resolve()
    succeed(*CXX, *options, f"-I{folder}", EXAMPLE / "main.cpp", backend, *LIBRARIES, "-o", program)
    result = call(program)
    return SelfTest(result.returncode, result.stdout + result.stderr)


def run_c(source, *options):
    """What a C99 program prints."""
    Path("check.c").write_text(source)
    succeed("gcc", "-std=c99", "-pedantic", *WARNINGS, *options, "check.c", "-o", "check")
    return succeed("./check").stdout
