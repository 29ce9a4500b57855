#include "core/call.h"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "core/error.h"

namespace segops {

OutputLimit machine_memory() {
  static const int64_t bytes = [] {
    int64_t least = int64_t{sysconf(_SC_PAGE_SIZE)} * sysconf(_SC_PHYS_PAGES);
    for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
      if (std::FILE* file = std::fopen(path, "r")) {
        int64_t share = 0;
        if (std::fscanf(file, "%" SCNd64, &share) == 1) least = lesser(least, share);
        std::fclose(file);
      }
    }
    return least;
  }();
  return {bytes, "this machine's memory"};
}

DType Call::output_type(size_t position) const {
  const OutputSpec& spec = signature_.output(position);
  for (size_t i = 0; spec.like >= 0 && i < signature_.input_count; ++i) {
    if (signature_.inputs[i].like == spec.like && input(i)) return input(i).type;
  }
  return only_type(spec.types);
}

void Call::check_output(size_t position, const Shape& shape) const {
  const char* name = signature_.output(position).name;
  int64_t bytes = size_of(output_type(position));
  bool is_empty = false;
  // Empty outputs too must have countable strides, or neither onnxruntime nor numpy can hold them.
  for (int64_t dim : shape) {
    is_empty |= dim == 0;
    if (dim != 0 && __builtin_mul_overflow(bytes, dim, &bytes)) {
      fail({"output ", name, " of shape ", shape, " is too large: its size overflows 64 bits"});
    }
  }
  if (!is_empty && bytes > limit_.bytes) {
    fail({"output ", name, " of shape ", shape, " is too large: ", bytes, " bytes, expected at most ",
          limit_.bytes, " (", limit_.why, ")"});
  }
}

void* Call::output(size_t position, const Shape& shape) {
  if (!has_output(position)) return nullptr;
  check_output(position, shape);
  return allocate_output(position, output_type(position), shape);
}

}  // namespace segops
