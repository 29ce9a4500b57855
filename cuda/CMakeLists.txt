# Adds the GPU kernels and the provider to the library: compiled by nvcc, or for the tests' emulator.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS *.cc)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS *.cu)

if(cuda_build STREQUAL "emulated")
  set(emulator ${PROJECT_SOURCE_DIR}/tests/cuda/emulator)
  list(FILTER device_sources EXCLUDE REGEX "sort\\.cu$")
  list(FILTER host_sources EXCLUDE REGEX "driver\\.cc$")
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)
  file(GLOB emulator_sources CONFIGURE_DEPENDS ${emulator}/*.cc)
  list(FILTER emulator_sources EXCLUDE REGEX "planted_faults\\.cc$")
  add_library(segops_cuda OBJECT ${host_sources} ${device_sources} ${emulator_sources})
  target_include_directories(segops_cuda PRIVATE . ${emulator}/include)
  target_compile_options(segops_cuda PRIVATE -fno-strict-aliasing)  # As with nvcc, packs may alias.
  return()
endif()

add_library(segops_cuda OBJECT ${host_sources} ${device_sources})
target_include_directories(segops_cuda PRIVATE .)
set_target_properties(segops_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
  CUDA_ARCHITECTURES "${SEGOPS_CUDA_ARCHITECTURES}")
# --fmad=false is for Interpolate's positions. These kernels wait for memory, so it costs little elsewhere.
target_compile_options(segops_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xcompiler=-Wall,-Wextra>")
if(SEGOPS_WERROR)
  # A register spill in one of our own kernels then fails the build.
  list(FILTER device_sources EXCLUDE REGEX "sort\\.cu$")
  set_source_files_properties(${device_sources} PROPERTIES COMPILE_OPTIONS "-Xptxas=--warn-on-spills,--warning-as-error")
endif()
# The static runtime lets the library load on machines without a driver.
target_link_libraries(segops_cuda PUBLIC CUDA::cudart_static)
