// The rules for index inputs. Backends scan the values; what they find is judged here.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace segops {

// The values that an index input may hold: [least, most].
struct IndexRule {
  const char* name;
  const Tensor* tensor;
  int64_t least;
  int64_t most;
  bool is_open;  // No count was stated.
  bool drops_negative = false;

  static IndexRule any(const char* name, const Tensor& tensor) {
    return {name, &tensor, INT64_MIN, INT64_MAX, true};
  }
  static IndexRule non_negative(const char* name, const Tensor& tensor, int64_t most) {
    return {name, &tensor, 0, most, true};
  }
  static IndexRule into(const char* name, const Tensor& tensor, int64_t count, bool wrap_negative) {
    return {name, &tensor, wrap_negative ? -count : 0, count - 1, false};
  }

  // With every negative value allowed, and standing for no segment.
  IndexRule dropping_negative(bool drops) const {
    return drops ? IndexRule{name, tensor, INT64_MIN, most, is_open, true} : *this;
  }

  SEGOPS_SHARED bool accepts(int64_t value) const { return least <= value && value <= most; }

  // What a valid index stands for: -1 if it is dropped.
  SEGOPS_SHARED int64_t wrap(int64_t value) const {
    if (drops_negative) return greater<int64_t>(value, -1);
    return value < 0 && !is_open && value >= least ? value - least : value;
  }

  [[noreturn]] void refuse(int64_t position, int64_t value) const {
    const std::string found = element_name(name, *tensor, position) + " is " + std::to_string(value);
    if (is_open && value < 0) fail({found, ", expected an index of at least 0"});
    fail({found, ", expected an index in [", drops_negative ? 0 : least, ", ", most + 1, ")"});
  }
};

}  // namespace segops
