// The C++ form of an operator's signature. The instances are in op_table.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/tensor.h"

namespace segops {

inline constexpr size_t kAnyRank = SIZE_MAX;

// `like` is the first input that has the same type, or -1.
struct InputSpec {
  const char* name;
  TypeSet types;
  int like;
  bool optional;
  size_t least_rank;
  size_t most_rank;
  bool is_data;
  bool on_host;
};

struct OutputSpec {
  const char* name;
  TypeSet types;
  int like;
  bool optional;
  bool variadic;
};

struct Signature {
  const char* name;
  const InputSpec* inputs;
  size_t input_count;
  const OutputSpec* outputs;
  size_t output_count;

  const OutputSpec& output(size_t position) const { return outputs[lesser(position, output_count - 1)]; }

  // Checks presence, ranks and types. `given` has an entry per input.
  void check(const Tensor* given) const;
};

// The only type of a set that has one.
constexpr DType only_type(TypeSet types) { return static_cast<DType>(__builtin_ctz(types)); }

}  // namespace segops
