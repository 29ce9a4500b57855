#include "ort/attributes.h"

namespace segops::ort {

void AttributeReader::flag(const char* name, bool& target) {
  const int64_t value = read_integer(name).value_or(target);
  if (value != 0 && value != 1) fail({"attribute ", name, " is ", value, ", expected 0 or 1"});
  target = value;
}

void AttributeReader::integers(const char* name, std::optional<std::vector<int64_t>>& target, int64_t least,
                               int64_t most) {
  size_t size = 0;
  if (!succeeded(api.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size))) {
    return require_absent(name, "a list of integers");
  }
  std::vector<int64_t>& values = target.emplace(size);
  if (size) check(api.KernelInfoGetAttributeArray_int64(info_, name, values.data(), &size));
  for (size_t i = 0; i < size; ++i) in_range(name + ("[" + std::to_string(i) + "]"), values[i], least, most);
}

std::optional<int64_t> AttributeReader::read_integer(const char* name) const {
  int64_t value = 0;
  if (succeeded(api.KernelInfoGetAttribute_int64(info_, name, &value))) return value;
  require_absent(name, "an integer");
  return std::nullopt;
}

std::optional<std::string> AttributeReader::read_text(const char* name) const {
  const auto read = [&](char* text, size_t* size) {
    return api.KernelInfoGetAttribute_string(info_, name, text, size);
  };
  if (size_t size = 0; succeeded(read(nullptr, &size))) return read_string(read);
  require_absent(name, "a string");
  return std::nullopt;
}

// onnxruntime fails alike for a missing attribute and a mistyped one, which must not pass for missing.
void AttributeReader::require_absent(const char* name, const char* expected) const {
  int64_t integer = 0;
  float real = 0;
  size_t size = 0;
  if (succeeded(api.KernelInfoGetAttribute_int64(info_, name, &integer)) ||
      succeeded(api.KernelInfoGetAttribute_float(info_, name, &real)) ||
      succeeded(api.KernelInfoGetAttribute_string(info_, name, nullptr, &size)) ||
      succeeded(api.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size)) ||
      succeeded(api.KernelInfoGetAttributeArray_float(info_, name, nullptr, &size))) {
    fail({"attribute ", name, " has another type, expected ", expected});
  }
}

int64_t AttributeReader::in_range(const std::string& name, int64_t value, int64_t least, int64_t most) {
  if (value < least) fail({"attribute ", name, " is ", value, ", expected at least ", least});
  if (value > most) fail({"attribute ", name, " is ", value, ", expected at most ", most});
  return value;
}

}  // namespace segops::ort
