// Refusals of bad input. Their text is that of the Python checks; the caller adds the node's name.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "core/tensor.h"

namespace segops {

struct InvalidInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Its text starts with its node's label. A GPU may report one node's bad input while another is running.
struct LabelledInvalidInput : InvalidInput {
  using InvalidInput::InvalidInput;
};

// One piece of a message.
struct Text {
  std::string value;

  Text(const char* text);
  Text(std::string text);
  Text(int64_t number);
  Text(double number);
  Text(DType type);
  Text(const Shape& shape);  // A negative dimension is shown as "?".
  template <class I, class = std::enable_if_t<std::is_integral_v<I>>>
  Text(I number) : Text(static_cast<int64_t>(number)) {}
};

[[noreturn]] __attribute__((cold)) void fail(std::initializer_list<Text> pieces);

// "a, b or c".
std::string one_of(const std::vector<std::string>& names);

// Negative dimensions of `expected` match any size.
void require_shape(const char* name, const Tensor& tensor, const Shape& expected, const char* why);

// The element at flat `position` of `tensor`, such as "indices[1, 0]".
std::string element_name(const char* name, const Tensor& tensor, int64_t position);

}  // namespace segops
