#!/usr/bin/env bash
# Fuzzes the plans and the AVX2 kernels under ASan and UBSan: tools/fuzz.sh [SECONDS]. Needs clang++ with
# libFuzzer, CMake and a build tool. The program, its corpus and any finding are kept in build/fuzz.
# Once a finding is mended, add it to tests/stress/native/findings, with which every run starts.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
CXX=clang++ cmake -S "$root/tests/stress/native" -B "$root/build/fuzz"
cmake --build "$root/build/fuzz" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
cd "$root/build/fuzz"
mkdir -p corpus
./fuzz corpus "$root/tests/stress/native/findings" \
  -max_len=256 -len_control=0 -timeout=10 -max_total_time="${1:-1200}" -print_funcs=0 -print_final_stats=1
