// Reads a node's attributes into its struct from the op table. onnxruntime checks none of them.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "ort/api.h"

namespace segops::ort {

// An absent attribute leaves its target as it is.
class AttributeReader {
 public:
  explicit AttributeReader(const KernelInfo* info) : info_(info) {}

  void flag(const char* name, bool& target);
  void integers(const char* name, std::optional<std::vector<int64_t>>& target, int64_t least, int64_t most);

  template <class Target>
  void integer(const char* name, Target& target, int64_t least, int64_t most) {
    if (const std::optional<int64_t> value = read_integer(name)) target = in_range(name, *value, least, most);
  }

  template <class Enum, class Target>
  void choice(const char* name, Target& target, const char* const* spellings,
              std::initializer_list<Enum> allowed) {
    const std::optional<std::string> text = read_text(name);
    if (!text) return;
    std::vector<std::string> expected;
    for (Enum value : allowed) {
      expected.push_back(spellings[static_cast<int>(value)]);
      if (*text != expected.back()) continue;
      target = value;
      return;
    }
    fail({"attribute ", name, " is '", *text, "', expected ", one_of(expected)});
  }

 private:
  std::optional<int64_t> read_integer(const char* name) const;
  std::optional<std::string> read_text(const char* name) const;
  void require_absent(const char* name, const char* expected) const;
  static int64_t in_range(const std::string& name, int64_t value, int64_t least, int64_t most);

  const KernelInfo* info_;
};

}  // namespace segops::ort
