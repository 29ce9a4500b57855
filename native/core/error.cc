#include "core/error.h"

#include <cmath>
#include <cstdio>

namespace segops {

Text::Text(const char* text) : value(text) {}
Text::Text(std::string text) : value(std::move(text)) {}
Text::Text(int64_t number) : value(std::to_string(number)) {}
Text::Text(DType type) : value(name_of(type)) {}

Text::Text(double number) {
  char digits[32];
  std::snprintf(digits, sizeof(digits), "%g", number);
  value = std::isnan(number) ? "nan" : digits;
}

Text::Text(const Shape& shape) : value("[") {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    value += axis ? ", " : "";
    value += shape[axis] < 0 ? "?" : std::to_string(shape[axis]);
  }
  value += "]";
}

void fail(std::initializer_list<Text> pieces) {
  std::string message;
  for (const Text& piece : pieces) message += piece.value;
  throw InvalidInput(message);
}

std::string one_of(const std::vector<std::string>& names) {
  std::string list;
  for (size_t i = 0; i < names.size(); ++i) {
    list += i == 0 ? "" : i + 1 == names.size() ? " or " : ", ";
    list += names[i];
  }
  return list;
}

void require_shape(const char* name, const Tensor& tensor, const Shape& expected, const char* why) {
  bool matches = tensor.rank() == expected.size();
  for (size_t axis = 0; matches && axis < expected.size(); ++axis) {
    matches = expected[axis] < 0 || expected[axis] == tensor.shape[axis];
  }
  if (!matches) fail({name, " has shape ", tensor.shape, ", expected ", expected, " (", why, ")"});
}

std::string element_name(const char* name, const Tensor& tensor, int64_t position) {
  if (tensor.rank() == 0) return name;
  Shape coordinates(tensor.rank());
  for (size_t axis = tensor.rank(); axis-- > 0; position /= tensor.shape[axis]) {
    coordinates[axis] = position % tensor.shape[axis];
  }
  return name + Text(coordinates).value;
}

}  // namespace segops
