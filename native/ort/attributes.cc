#include "ort/attributes.h"

namespace segops::ort {
namespace {

template <class Getter, class N>
bool read_list(Getter get, const KernelInfo* info, const char* name, std::vector<N>& values) {
  size_t size = 0;
  if (!succeeded(get(info, name, nullptr, &size))) return false;
  values.resize(size);
  if (size) check(get(info, name, values.data(), &size));
  return true;
}

}  // namespace

void AttributeReader::require(const char* name) const {
  if (!is_present(name)) fail({"attribute ", name, " is missing"});
}

void AttributeReader::flag(const char* name, bool& target) const {
  int64_t value = 0;
  if (!read(name, value)) return;
  if (value != 0 && value != 1) fail({"attribute ", name, " is ", value, ", expected 0 or 1"});
  target = value;
}

bool AttributeReader::read(const char* name, int64_t& value) const {
  return succeeded(api.KernelInfoGetAttribute_int64(info_, name, &value)) ||
         refuse_if_present(name, "an integer");
}

bool AttributeReader::read(const char* name, float& value) const {
  return succeeded(api.KernelInfoGetAttribute_float(info_, name, &value)) ||
         refuse_if_present(name, "a float");
}

bool AttributeReader::read(const char* name, std::string& text) const {
  const auto get = [&](char* to, size_t* size) {
    return api.KernelInfoGetAttribute_string(info_, name, to, size);
  };
  if (size_t size = 0; !succeeded(get(nullptr, &size))) return refuse_if_present(name, "a string");
  text = read_string(get);
  return true;
}

bool AttributeReader::read(const char* name, std::vector<int64_t>& values) const {
  return read_list(api.KernelInfoGetAttributeArray_int64, info_, name, values) ||
         refuse_if_present(name, "a list of integers");
}

bool AttributeReader::read(const char* name, std::vector<float>& values) const {
  return read_list(api.KernelInfoGetAttributeArray_float, info_, name, values) ||
         refuse_if_present(name, "a list of floats");
}

// onnxruntime fails alike for a missing attribute and a mistyped one, which must not pass for missing.
bool AttributeReader::refuse_if_present(const char* name, const char* expected) const {
  if (is_present(name)) fail({"attribute ", name, " has another type, expected ", expected});
  return false;
}

bool AttributeReader::is_present(const char* name) const {
  int64_t integer = 0;
  float real = 0;
  size_t size = 0;
  return succeeded(api.KernelInfoGetAttribute_int64(info_, name, &integer)) ||
         succeeded(api.KernelInfoGetAttribute_float(info_, name, &real)) ||
         succeeded(api.KernelInfoGetAttribute_string(info_, name, nullptr, &size)) ||
         succeeded(api.KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size)) ||
         succeeded(api.KernelInfoGetAttributeArray_float(info_, name, nullptr, &size));
}

}  // namespace segops::ort
