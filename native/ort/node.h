// A node of a loaded model, and its tensors during one run. Nothing here depends on the device.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/call.h"
#include "ort/api.h"

namespace segops::ort {

// How messages name a node.
std::string node_label(const Signature& signature, const KernelInfo* info);

std::optional<std::string> config_entry(const KernelInfo* info, const char* key);
std::optional<std::string> config_entry(const SessionOptions* options, const char* key);

// "1", or "true" in either spelling that Python gives it.
inline bool is_on(const std::optional<std::string>& entry) {
  return entry == "1" || entry == "true" || entry == "True";
}

// onnxruntime may run one node on several threads at once, so it holds no state between runs.
class Node {
 public:
  Node(const Signature& signature, const KernelInfo* info);
  virtual ~Node() = default;

  virtual void compute(KernelContext* context) const = 0;

  const std::string& label() const { return label_; }

 private:
  friend class NodeCall;

  const Signature& signature_;
  std::string label_;
  size_t input_count_ = 0;
  std::vector<std::string> output_names_;
  OutputLimit limit_;
};

class NodeCall : public Call {
 public:
  // `memory` is that of the device on which the outputs live.
  NodeCall(const Node& node, KernelContext* context, OutputLimit memory);

  size_t output_count() const override { return node_.output_names_.size(); }
  bool has_output(size_t position) const override {
    return position < output_count() && !node_.output_names_[position].empty();
  }

 protected:
  void* allocate_output(size_t position, DType type, const Shape& shape) override;

 private:
  const Node& node_;
  KernelContext* context_;
};

}  // namespace segops::ort
