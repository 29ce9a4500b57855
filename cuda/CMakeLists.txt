# Adds the GPU kernels and the provider to the library: compiled by nvcc, or for the tests' emulator.
file(GLOB_RECURSE host CONFIGURE_DEPENDS kernels/*.cc)
file(GLOB provider CONFIGURE_DEPENDS provider/*.cc)
file(GLOB engine CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB ops CONFIGURE_DEPENDS kernels/ops/*.cu)
list(FILTER host EXCLUDE REGEX "(blas|driver)\\.cc$")
list(FILTER engine EXCLUDE REGEX "/(reduce|sort)\\.cu$")
add_batch(host_sources cuda_host.cc ${host})
add_batch(host_sources cuda_provider.cc ${provider})
set(device_sources kernels/reduce.cu)
add_batch(device_sources cuda_engine.cu ${engine})
add_batch(device_sources cuda_ops.cu ${ops})
add_library(segops_cuda OBJECT ${device_sources} ${host_sources})
target_include_directories(segops_cuda PRIVATE .)

if(cuda_build STREQUAL "emulated")
  set(emulator ${PROJECT_SOURCE_DIR}/tests/cuda/emulator)
  set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX)
  file(GLOB emulator_sources CONFIGURE_DEPENDS ${emulator}/*.cc)
  list(FILTER emulator_sources EXCLUDE REGEX "planted_faults\\.cc$")
  target_sources(segops_cuda PRIVATE ${emulator_sources})
  target_include_directories(segops_cuda PRIVATE ${emulator}/include)
  target_compile_options(segops_cuda PRIVATE -fno-strict-aliasing)  # As with nvcc, packs may alias.
  return()
endif()

target_sources(segops_cuda PRIVATE kernels/sort.cu kernels/blas.cc kernels/driver.cc)
if(SEGOPS_CUDA_ARCHITECTURES STREQUAL "75-virtual;90-real")
  # Our kernels use nothing newer than 7.5, so one PTX serves both, which saves a pass. CUB's are tuned by it.
  set(SEGOPS_CUDA_ARCHITECTURES 75-virtual)
  set_property(SOURCE ${device_sources} PROPERTY COMPILE_OPTIONS --generate-code=arch=compute_75,code=sm_90)
  set_property(SOURCE kernels/sort.cu PROPERTY COMPILE_OPTIONS --generate-code=arch=compute_90,code=sm_90)
endif()
set_target_properties(segops_cuda PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden
  CUDA_ARCHITECTURES "${SEGOPS_CUDA_ARCHITECTURES}")
# --fmad=false is for Interpolate's positions. These kernels wait for memory, so it costs little elsewhere.
target_compile_options(segops_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xcompiler=-Wall,-Wextra>")
if(SEGOPS_WERROR)
  # A register spill in one of our own kernels then fails the build.
  set_property(SOURCE ${device_sources} APPEND PROPERTY COMPILE_OPTIONS "-Xptxas=--warn-on-spills,--warning-as-error")
endif()
# The static runtime lets the library load on machines without a driver.
target_link_libraries(segops_cuda PUBLIC CUDA::cudart_static)
