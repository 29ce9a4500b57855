// Views of tensors that the runtime owns.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "core/dtype.h"
#include "core/portable.h"

namespace segops {

using Shape = std::vector<int64_t>;

// An array of int32 or int64. Without data, it is the identity.
struct Indices {
  const void* data = nullptr;
  bool wide = false;

  Indices() = default;
  SEGOPS_SHARED Indices(const int32_t* values) : data(values) {}
  SEGOPS_SHARED Indices(const int64_t* values) : data(values), wide(true) {}

  SEGOPS_SHARED int64_t operator[](int64_t i) const {
    if (!data) return i;
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

// Calls `f` with a pointer of the indices' own type.
template <class F>
SEGOPS_SHARED auto with_pointer(Indices indices, F&& f) {
  return indices.wide ? f(static_cast<const int64_t*>(indices.data))
                      : f(static_cast<const int32_t*>(indices.data));
}

// A dense, row-major input. An omitted one is false.
struct Tensor {
  DType type = DType::kUndefined;
  Shape shape;
  const void* data = nullptr;

  explicit operator bool() const { return type != DType::kUndefined; }
  size_t rank() const { return shape.size(); }
  int64_t rows() const { return shape[0]; }

  // The elements of the axes from `first` on. In an empty tensor these may be too many to count: then 0.
  int64_t elements_from(size_t first) const {
    int64_t count = 1;
    for (size_t axis = first; axis < shape.size(); ++axis) {
      if (__builtin_mul_overflow(count, shape[axis], &count)) return 0;
    }
    return count;
  }
  int64_t elements() const { return elements_from(0); }
  int64_t width() const { return elements_from(1); }
  int64_t bytes() const { return elements() * size_of(type); }

  // This shape with other dimensions in place of its first `replacing` ones.
  Shape with_leading(std::initializer_list<int64_t> leading, size_t replacing = 1) const {
    Shape result;
    result.reserve(leading.size() + shape.size());
    for (int64_t dim : leading) result.push_back(dim);
    for (size_t axis = replacing; axis < shape.size(); ++axis) result.push_back(shape[axis]);
    return result;
  }

  template <class T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  Indices indices() const { return type == DType::kInt32 ? Indices(as<int32_t>()) : Indices(as<int64_t>()); }
};

}  // namespace segops
