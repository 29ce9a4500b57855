// Element types, numbered as in ONNX.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace segops {

enum class DType : int {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
};

// A bit per element type.
using TypeSet = uint32_t;

constexpr bool contains(TypeSet set, DType type) {
  return static_cast<unsigned>(type) < 32 && (set >> static_cast<unsigned>(type) & 1);
}

constexpr bool is_float(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat64 || type == DType::kFloat16 ||
         type == DType::kBfloat16;
}

// 0 for the types that no operator takes.
int64_t size_of(DType type);
std::string name_of(DType type);

// The half types are storage only: arithmetic on them is in float.
struct Float16 {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

template <class T>
struct Arithmetic {
  using type = T;
};
template <>
struct Arithmetic<Float16> {
  using type = float;
};
template <>
struct Arithmetic<Bfloat16> {
  using type = float;
};
template <class T>
using Acc = typename Arithmetic<T>::type;

// Each of these calls `f` with a value of the C++ type that stands for `type`.

// For the types whose arithmetic is in float.
template <class F>
void with_narrow_float_type(DType type, F&& f) {
  if (type == DType::kFloat32) return f(float{});
  if (type == DType::kFloat16) return f(Float16{});
  return f(Bfloat16{});
}

template <class F>
void with_float_type(DType type, F&& f) {
  return type == DType::kFloat64 ? f(double{}) : with_narrow_float_type(type, f);
}

template <class F>
void with_index_type(DType type, F&& f) {
  return type == DType::kInt32 ? f(int32_t{}) : f(int64_t{});
}

// For code that only moves elements.
template <class F>
void with_unsigned_of_size(int64_t bytes, F&& f) {
  if (bytes == 1) return f(uint8_t{});
  if (bytes == 2) return f(uint16_t{});
  if (bytes == 4) return f(uint32_t{});
  return f(uint64_t{});
}

}  // namespace segops
