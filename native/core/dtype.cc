#include "core/dtype.h"

namespace segops {
namespace {

struct Description {
  const char* name;
  int64_t size;
};

constexpr Description kTypes[] = {
    {"undefined", 0}, {"float32", 4}, {"uint8", 1},     {"int8", 1},       {"uint16", 2},   {"int16", 2},
    {"int32", 4},     {"int64", 8},   {"string", 0},    {"bool", 1},       {"float16", 2},  {"float64", 8},
    {"uint32", 4},    {"uint64", 8},  {"complex64", 0}, {"complex128", 0}, {"bfloat16", 2},
};

bool is_listed(DType type) { return static_cast<size_t>(type) < sizeof(kTypes) / sizeof(kTypes[0]); }

}  // namespace

int64_t size_of(DType type) { return is_listed(type) ? kTypes[static_cast<int>(type)].size : 0; }

std::string name_of(DType type) {
  const int number = static_cast<int>(type);
  return is_listed(type) ? kTypes[number].name : "element type " + std::to_string(number);
}

}  // namespace segops
