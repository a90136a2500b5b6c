#!/usr/bin/env bash
# Cross-compiles the kernels, and checks them under qemu-user against results from this machine.
# Usage: check_aarch64.sh PREFIX, where PREFIX/bin/python3 is an aarch64 Python with NumPy, Pillow
# and safetensors. `python` must have this checkout installed, and pybind11.
set -euo pipefail
prefix=$(realpath "$1")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# pybind11 runs the interpreter without CMake's emulator.
emulated=$scratch/python3
printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu %q "$@"\n' "$prefix/bin/python3" >"$emulated"
chmod +x "$emulated"

# shellcheck disable=SC2086
cmake -GNinja -S . -B "$scratch/build" -DFACEDET_CUDA=OFF -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DPython_EXECUTABLE="$emulated" -DPython_INCLUDE_DIR="$(echo "$prefix"/include/python3*)" \
  -Dpybind11_DIR="$(python -m pybind11 --cmakedir)" ${CMAKE_ARGS-}
cmake --build "$scratch/build"
cp -rL facedet_fast "$scratch"
rm -f "$scratch"/facedet_fast/*.so
cmake --install "$scratch/build" --prefix "$scratch"

python scripts/replay_kernels.py record "$scratch/cases"
export PYTHONPATH=$scratch
# The first has dot products and no later extension. The second is plain Armv8.0.
QEMU_CPU=cortex-a76 "$emulated" scripts/replay_kernels.py check "$scratch/cases"
QEMU_CPU=cortex-a72 "$emulated" scripts/replay_kernels.py check "$scratch/cases" no-int8
