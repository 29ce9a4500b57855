#!/usr/bin/env bash
# Cross-compiles the library for aarch64, and runs the kernels' tests on it under qemu, with the real onnxruntime:
# tools/aarch64.sh [ARGUMENTS for pytest]. Needs Debian 12 with g++-aarch64-linux-gnu and qemu-user, but not root.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64
export ORT_DISABLE_TELEMETRY=1

if [ ! -d "$work/packages" ]; then
  mkdir -p "$work"/apt/{lists,archives}/partial
  touch "$work/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$work/apt"
    -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg-deb -x "$package" "$work/root"; done
  python3 -m pip install -q --target "$work/packages" --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    click numpy onnx onnx-ir onnxruntime onnxruntime-extensions onnxscript pytest rich
fi

# onnxruntime crashes on import if it reads the host's /proc/cpuinfo. qemu looks in this folder first.
mkdir -p "$work/root/proc"
for ((core = 0; core < $(nproc --all); ++core)); do
  printf 'processor\t: %d\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n' $core
  printf 'CPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
done >"$work/root/proc/cpuinfo"

cmake -S . -B "$work/build" -DCMAKE_BUILD_TYPE=Release -DSEGOPS_CUDA=off -DSEGOPS_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build "$work/build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

[ $# -gt 0 ] || set -- tests/ops/test_{corpus,layouts,programs,properties}.py tests/stress/test_scale.py \
  -m 'not exhaustive' -k '(neon or small_calls or programs) and not python'
SEGOPS_LIBRARY=$work/build/libonnx_segops.so PYTHONPATH=$work/packages \
  qemu-aarch64 -cpu neoverse-n1 -L "$work/root" "$work/root/usr/bin/python3.11" -m pytest -q "$@"
