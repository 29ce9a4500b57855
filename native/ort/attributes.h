// Reads a node's attributes into its struct from the op table. onnxruntime checks none of them.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "core/error.h"
#include "ort/api.h"

namespace segops::ort {

// An absent attribute leaves its target as it is.
class AttributeReader {
 public:
  explicit AttributeReader(const KernelInfo* info) : info_(info) {}

  void require(const char* name) const;
  void flag(const char* name, bool& target) const;

  template <class N, class Target>
  void number(const char* name, Target& target, N least, N most) const {
    if (N value; read(name, value)) target = in_range(name, value, least, most);
  }

  template <class N, class Target>
  void numbers(const char* name, Target& target, N least, N most) const {
    std::vector<N> values;
    if (!read(name, values)) return;
    for (size_t i = 0; i < values.size(); ++i)
      in_range(name + ("[" + std::to_string(i) + "]"), values[i], least, most);
    target = std::move(values);
  }

  template <class Target>
  void string(const char* name, Target& target) const {
    if (std::string text; read(name, text)) target = std::move(text);
  }

  template <class Enum, class Target>
  void choice(const char* name, Target& target, const char* const* spellings,
              std::initializer_list<Enum> allowed) const {
    std::string text;
    if (!read(name, text)) return;
    std::vector<std::string> expected;
    for (Enum value : allowed) {
      expected.push_back(spellings[static_cast<int>(value)]);
      if (text != expected.back()) continue;
      target = value;
      return;
    }
    fail({"attribute ", name, " is '", text, "', expected ", one_of(expected)});
  }

 private:
  // Each returns whether the attribute is there, and refuses one of another type.
  bool read(const char* name, int64_t& value) const;
  bool read(const char* name, float& value) const;
  bool read(const char* name, std::string& text) const;
  bool read(const char* name, std::vector<int64_t>& values) const;
  bool read(const char* name, std::vector<float>& values) const;
  bool refuse_if_present(const char* name, const char* expected) const;
  bool is_present(const char* name) const;

  template <class N>
  static N in_range(const std::string& name, N value, N least, N most) {
    if (value != value) fail({"attribute ", name, " is nan, expected a number"});
    if (value < least) fail({"attribute ", name, " is ", value, ", expected at least ", least});
    if (value > most) fail({"attribute ", name, " is ", value, ", expected at most ", most});
    return value;
  }

  const KernelInfo* info_;
};

}  // namespace segops::ort
