// The C++ form of an operator's signature. The instances are in core/ops.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace segops {

inline constexpr char kDomain[] = "ai.segops";
inline constexpr size_t kAnyRank = SIZE_MAX;

// `like` is the first input that has the same type. It is -1 for an output of a fixed type, and for a
// variadic input whose tensors each have their own.
struct InputSpec {
  const char* name;
  TypeSet types;
  int like;
  bool optional;
  bool variadic;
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

// The newest version, which only adds to the earlier ones, and so serves them all.
struct Signature {
  const char* name;
  int since_version;
  const InputSpec* inputs;
  size_t input_count;
  const OutputSpec* outputs;
  size_t output_count;

  const InputSpec& input(size_t position) const { return inputs[lesser(position, input_count - 1)]; }
  const OutputSpec& output(size_t position) const { return outputs[lesser(position, output_count - 1)]; }

  // Such as "tables[2]", for a tensor of a variadic input.
  std::string input_name(size_t position) const;

  // Checks presence, ranks and types. `given` has at least an entry per input.
  void check(const std::vector<Tensor>& given) const;
};

// The only type of a set that has one.
constexpr DType only_type(TypeSet types) { return static_cast<DType>(__builtin_ctz(types)); }

}  // namespace segops
