# The fuzzer. tools/fuzz.sh builds and runs it.
cmake_minimum_required(VERSION 3.24)
project(segops_fuzz LANGUAGES CXX)

cmake_path(SET native NORMALIZE ${PROJECT_SOURCE_DIR}/../../../native)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${native}/core/*.cc ${native}/cpu/*.cc)
list(FILTER sources EXCLUDE REGEX "dispatch.cc$")
add_executable(fuzz fuzz.cc ${sources})
target_include_directories(fuzz PRIVATE ${native})
target_compile_features(fuzz PRIVATE cxx_std_17)
target_compile_definitions(fuzz PRIVATE SEGOPS_ISA=avx2 SEGOPS_UP_TO_AVX2=avx2
  SEGOPS_LEAST_STREAMED_BYTES=4096 __SANITIZE_ADDRESS__)
set(sanitize -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O1 -gline-tables-only -mavx2 -mfma -mf16c -mbmi2 -ffp-contract=off
  -Wno-psabi ${sanitize})
target_link_options(fuzz PRIVATE ${sanitize})
# With optimisation, clang takes many minutes over the instrumented reductions.
set_property(SOURCE ${native}/cpu/engine/reduce.cc APPEND PROPERTY COMPILE_OPTIONS -O0)
# Tracing comparisons guides the fuzzer through the checks, but in loops over elements it only costs time.
file(GLOB loops fuzz.cc ${native}/cpu/*.cc ${native}/cpu/engine/*.cc ${native}/cpu/resize/*.cc
  ${native}/cpu/program/loops.cc ${native}/cpu/program/machine.cc
  ${native}/cpu/ops/neighbors.cc ${native}/cpu/ops/farthest_points.cc)
set_property(SOURCE ${loops} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
