cmake_minimum_required(VERSION 3.20)
project(segops_serve LANGUAGES CXX)

set(ONNXRUNTIME_ROOT "$ENV{ONNXRUNTIME_ROOT}" CACHE PATH "Where onnxruntime 1.24 or later is installed")

# onnxruntime's archives and conda-forge's package lay their headers out differently.
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED
  HINTS "${ONNXRUNTIME_ROOT}/include" PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED HINTS "${ONNXRUNTIME_ROOT}/lib")

add_executable(serve serve.cc)
target_compile_features(serve PRIVATE cxx_std_17)
target_compile_options(serve PRIVATE -Wall -Wextra -Werror)
target_include_directories(serve SYSTEM PRIVATE "${ONNXRUNTIME_INCLUDE}")
# conda-forge's onnxruntime needs the C++ runtime that is installed beside it.
cmake_path(GET ONNXRUNTIME_LIBRARY PARENT_PATH library_folder)
target_link_directories(serve PRIVATE "${library_folder}")
target_link_libraries(serve PRIVATE "${ONNXRUNTIME_LIBRARY}")
