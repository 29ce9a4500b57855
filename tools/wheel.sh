#!/usr/bin/env bash
# Builds dist/*.whl, with the CPU and CUDA kernels, for x86-64 Linux with glibc 2.27 or later, as onnxruntime's
# own wheels are. Needs nvcc, and micromamba, which fetches a compiler for an old glibc into build/wheel.
# Arguments go to pip, such as -C cmake.define.SEGOPS_WERROR=ON.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/wheel

[ -d "$work/compiler" ] ||
  micromamba create -q -y -p "$work/compiler" -c conda-forge gxx_linux-64=12 sysroot_linux-64=2.28
python3 -m venv "$work/venv"
export PATH=$work/venv/bin:$PATH
pip install -q auditwheel patchelf wheel

# The C++ runtime of such a system is too old, so ours is linked in, and exports.map keeps it private.
compiler=$work/compiler/bin/x86_64-conda-linux-gnu-g++
rm -rf "$work/plain"
CXX=$compiler CUDAHOSTCXX=$compiler LDFLAGS=-static-libstdc++ \
  pip wheel --no-deps --wheel-dir "$work/plain" -C cmake.define.SEGOPS_CUDA=on "$@" .

# That compiler writes its own folder into the library's search path.
wheel unpack --dest "$work/plain" "$work"/plain/*.whl
patchelf --remove-rpath "$work"/plain/*/onnx_segops/lib/libonnx_segops.so
wheel pack --dest-dir "$work/plain" "$work"/plain/*/
auditwheel repair --plat manylinux_2_27_x86_64 --only-plat --wheel-dir dist "$work"/plain/*.whl
