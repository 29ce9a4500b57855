#!/usr/bin/env bash
# Fuzzes the plans and the AVX2 kernels under ASan and UBSan: tools/fuzz.sh [SECONDS per core]. Needs clang++
# with libFuzzer. The program, its corpus and any finding are kept in build/fuzz.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$root/build/fuzz/corpus"
cd "$root/build/fuzz"
# With optimisation, clang takes minutes over the instrumented reduction.
flags=(-std=c++17 -O0 -gline-tables-only -I"$root/native" -mavx2 -mfma -mf16c -ffp-contract=off -DSEGOPS_ISA=avx2
  -D__SANITIZE_ADDRESS__ -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
find "$root/native/core" "$root/native/cpu" "$root/tests/native/fuzz.cc" -name '*.cc' -print0 |
  xargs -0 -n1 -P"$(nproc)" clang++ "${flags[@]}" -c
clang++ "${flags[@]}" ./*.o -o fuzz
./fuzz corpus -max_len=256 -timeout=10 -max_total_time="${1:-600}" -jobs="$(nproc)" -workers="$(nproc)" -print_final_stats=1
