cmake_minimum_required(VERSION 3.24)
project(onnx_segops LANGUAGES CXX)

set(SEGOPS_CUDA auto CACHE STRING "auto (wherever nvcc is found), on, off, or emulate (for tests)")
# Any newer GPU compiles the 7.5 PTX when the library is first used.
set(SEGOPS_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES")
option(SEGOPS_BASELINE_ONLY "Compile the CPU kernels for one instruction set only, to save time" OFF)
option(SEGOPS_WERROR "Treat warnings as errors" OFF)
set(SEGOPS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The hot loops are vectorised and unrolled by hand. -O3 only makes the build longer.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include_directories(native)
# Interpolate's positions must round after each operation, so multiply-adds are fused only where written.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-ffp-contract=off>")
if(SEGOPS_BASELINE_ONLY)
  add_compile_definitions(SEGOPS_BASELINE_ONLY)
endif()
if(SEGOPS_WERROR)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()
if(SEGOPS_SANITIZE)
  add_compile_options(-Og -g1 -fsanitize=${SEGOPS_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SEGOPS_SANITIZE})
endif()

# Parsing the headers takes longer than compiling most files, so those of a batch are compiled as one.
# Appends the batch, which is a file that includes the others, to the list `sources`.
function(add_batch sources file)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"\\1\"\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/batches/${file} CONTENT "${text}")
  set(${sources} ${${sources}} ${PROJECT_BINARY_DIR}/batches/${file} PARENT_SCOPE)
endfunction()

file(GLOB common CONFIGURE_DEPENDS native/core/*.cc native/cpu/common/*.cc)
file(GLOB engine CONFIGURE_DEPENDS native/cpu/engine/*.cc)
file(GLOB resize CONFIGURE_DEPENDS native/cpu/resize/*.cc)
file(GLOB program CONFIGURE_DEPENDS native/cpu/program/*.cc)
file(GLOB ops CONFIGURE_DEPENDS native/cpu/*.cc native/cpu/ops/*.cc)
# These gain nothing from wider vectors, so AVX-512 calls AVX2's, by the namespace SEGOPS_UP_TO_AVX2.
file(GLOB up_to_avx2 native/cpu/engine/group_*.cc native/cpu/engine/*_elements.cc native/cpu/resize/area.cc)
set(kernel_sources ${PROJECT_SOURCE_DIR}/native/cpu/engine/reduce.cc)
list(REMOVE_ITEM engine ${kernel_sources} ${up_to_avx2})
list(REMOVE_ITEM resize ${up_to_avx2})
add_batch(kernel_sources engine.cc ${engine} ${resize})
add_batch(kernel_sources program.cc ${program})
add_batch(kernel_sources ops.cc ${ops})
add_batch(up_to_avx2_sources up_to_avx2.cc ${up_to_avx2})

# Compiles the kernels into the namespace segops::cpu::<name>, with the options that follow.
function(add_instruction_set name up_to_avx2)
  add_library(segops_${name} OBJECT ${kernel_sources})
  if(name STREQUAL up_to_avx2)
    target_sources(segops_${name} PRIVATE ${up_to_avx2_sources})
  endif()
  target_compile_definitions(segops_${name} PRIVATE SEGOPS_ISA=${name} SEGOPS_UP_TO_AVX2=${up_to_avx2})
  target_compile_options(segops_${name} PRIVATE ${ARGN})
  set(object $<TARGET_OBJECTS:segops_${name}>)
  if(NOT name STREQUAL "baseline")
    # Of an inline function that several objects hold, such as std::vector's, a linker keeps any one copy. So
    # these objects are first linked into one, and whatever lies outside their namespace is made local to it.
    target_compile_options(segops_${name} PRIVATE -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
    configure_file(native/cpu/instruction_set.ld ${name}.ld @ONLY)
    string(LENGTH ${name} length)
    add_custom_command(OUTPUT ${name}.o DEPENDS segops_${name} ${object} ${PROJECT_BINARY_DIR}/${name}.ld
      COMMAND ${CMAKE_CXX_COMPILER} -r -nostdlib -T ${name}.ld ${object} -o ${name}.o
      COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=_ZN6segops3cpu${length}${name}* ${name}.o
      COMMAND_EXPAND_LISTS VERBATIM)
    set(object ${PROJECT_BINARY_DIR}/${name}.o)
  endif()
  set(cpu_objects ${cpu_objects} ${object} PARENT_SCOPE)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT SEGOPS_BASELINE_ONLY)
  # A short loop that straddles a 32-byte boundary can take a third longer.
  set(avx2 -mavx2 -mfma -mf16c -mbmi2 -falign-loops=32)
  # GCC 12 warns, wrongly, inside its own AVX-512 header.
  add_instruction_set(avx512 avx2 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized> $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>)
  add_instruction_set(avx2 avx2 ${avx2})
endif()
add_instruction_set(baseline baseline)

file(GLOB ort CONFIGURE_DEPENDS native/ort/*.cc)
add_batch(ort_sources common.cc ${common})
add_batch(ort_sources ort.cc ${ort})
add_library(segops_ort OBJECT ${ort_sources})

set(cuda_build none)
if(SEGOPS_CUDA STREQUAL "emulate")
  set(cuda_build emulated)
elseif(NOT SEGOPS_CUDA MATCHES "^(auto|on|off|ON|OFF)$")
  message(FATAL_ERROR "SEGOPS_CUDA is '${SEGOPS_CUDA}', expected auto, on, off or emulate")
elseif(SEGOPS_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_ARCHITECTURES 75)  # Only for CMake's own trial of the compiler.
    enable_language(CUDA)
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    find_package(CUDAToolkit REQUIRED)
    set(cuda_build compiled)
  elseif(NOT SEGOPS_CUDA STREQUAL "auto")
    message(FATAL_ERROR "SEGOPS_CUDA is on, but no nvcc of CUDA 12.8 or later was found: set PATH or CUDACXX")
  endif()
endif()
message(STATUS "CUDA kernels: ${cuda_build}")
target_compile_definitions(segops_ort PRIVATE SEGOPS_CUDA_BUILD="${cuda_build}")

set(objects $<TARGET_OBJECTS:segops_ort>)
if(NOT cuda_build STREQUAL "none")
  add_subdirectory(cuda)
  target_compile_definitions(segops_ort PRIVATE SEGOPS_HAS_CUDA)
  list(APPEND objects $<TARGET_OBJECTS:segops_cuda>)
endif()
add_library(onnx_segops MODULE ${objects} ${cpu_objects})
if(cuda_build STREQUAL "compiled")
  target_link_libraries(onnx_segops PRIVATE CUDA::cudart_static)
endif()
set_target_properties(onnx_segops PROPERTIES SUFFIX ".so")
if(NOT APPLE)
  # onnxruntime unloads the library with the last SessionOptions, but keeps pointers into it.
  target_link_options(onnx_segops PRIVATE
    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/native/ort/exports.map" "LINKER:-z,nodelete")
endif()
install(TARGETS onnx_segops LIBRARY DESTINATION onnx_segops/lib)
