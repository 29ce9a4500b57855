#include "ort/node.h"

#include <algorithm>
#include <charconv>
#include <new>

#include "core/error.h"

namespace segops::ort {
namespace {

constexpr char kLimitEntry[] = "segops.max_output_bytes";

std::vector<std::string> output_names(const KernelInfo* info) {
  size_t count = 0;
  check(api.KernelInfo_GetOutputCount(info, &count));
  std::vector<std::string> names;
  for (size_t i = 0; i < count; ++i) {
    names.push_back(read_string(
        [&](char* text, size_t* size) { return api.KernelInfo_GetOutputName(info, i, text, size); }));
  }
  return names;
}

OutputLimit configured_limit(const KernelInfo* info) {
  OutputLimit limit{INT64_MAX, kLimitEntry};
  if (const std::optional<std::string> text = config_entry(info, kLimitEntry)) {
    const char* end = text->data() + text->size();
    const std::from_chars_result parsed = std::from_chars(text->data(), end, limit.bytes);
    if (parsed.ec != std::errc() || parsed.ptr != end || limit.bytes < 0) {
      fail({"session config entry ", kLimitEntry, " is '", *text, "', expected a number of bytes"});
    }
  }
  return limit;
}

}  // namespace

std::string node_label(const Signature& signature, const KernelInfo* info) {
  const std::string prefix = std::string(kDomain) + "." + signature.name + " node ";
  const std::string name =
      read_string([&](char* text, size_t* size) { return api.KernelInfo_GetNodeName(info, text, size); });
  if (!name.empty()) return prefix + "'" + name + "'";
  const std::vector<std::string> outputs = output_names(info);
  return prefix + "producing '" + (outputs.empty() ? "" : outputs[0]) + "'";
}

std::optional<std::string> config_entry(const KernelInfo* info, const char* key) {
  KeyValuePairs* entries = nullptr;
  check(api.KernelInfo_GetConfigEntries(info, &entries));
  const Owned<KeyValuePairs> owner(entries, api.ReleaseKeyValuePairs);
  const char* value = api.GetKeyValue(entries, key);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<std::string> config_entry(const SessionOptions* options, const char* key) {
  int is_present = 0;
  check(api.HasSessionConfigEntry(options, key, &is_present));
  if (!is_present) return std::nullopt;
  return read_string(
      [&](char* text, size_t* size) { return api.GetSessionConfigEntry(options, key, text, size); });
}

Node::Node(const Signature& signature, const KernelInfo* info)
    : signature_(signature),
      label_(node_label(signature, info)),
      output_names_(output_names(info)),
      limit_(configured_limit(info)) {
  check(api.KernelInfo_GetInputCount(info, &input_count_));
  if (input_count_ > signature.input_count && !signature.input(input_count_).variadic) {
    fail({"has ", input_count_, " inputs, expected at most ", signature.input_count});
  }
  for (size_t i = 0; i < signature.output_count; ++i) {
    if (!signature.outputs[i].optional && (i >= output_names_.size() || output_names_[i].empty())) {
      fail({"output ", signature.outputs[i].name, " is missing"});
    }
  }
}

NodeCall::NodeCall(const Node& node, KernelContext* context, OutputLimit memory)
    : Call(node.signature_, node.input_count_, memory.or_lower(node.limit_)), node_(node), context_(context) {
  for (size_t i = 0; i < node.input_count_; ++i) {
    const Value* value = nullptr;
    check(api.KernelContext_GetInput(context, i, &value));
    if (!value) continue;
    ElementType type;
    const int64_t* dims = nullptr;
    size_t rank = 0;
    check(api.GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
    check(api.GetTensorData(value, &inputs_[i].data));
    inputs_[i].type = static_cast<DType>(type);
    inputs_[i].shape.assign(dims, dims + rank);
  }
  signature_.check(inputs_);
}

void* NodeCall::allocate_output(size_t position, DType type, const Shape& shape) {
  Value* value = nullptr;
  check(api.KernelContext_GetOutput(context_, position, shape.data(), shape.size(), &value));
  // onnxruntime allocates by the type that the model declares, which may be wrong.
  ElementType declared;
  const int64_t* dims = nullptr;
  size_t rank = 0;
  check(api.GetTensorElementTypeAndShapeDataReference(value, &declared, &dims, &rank));
  if (static_cast<DType>(declared) != type) {
    fail({"output '", node_.output_names_[position], "' is declared as ", static_cast<DType>(declared),
          ", expected ", type});
  }
  void* data = nullptr;
  check(api.GetTensorMutableData(value, &data));
  // onnxruntime passes on the null with which a provider's or an application's allocator fails.
  if (!data && std::count(shape.begin(), shape.end(), 0) == 0) throw std::bad_alloc();
  return data;
}

}  // namespace segops::ort
