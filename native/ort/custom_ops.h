// The adapter from the op table to onnxruntime's custom operators.
#pragma once

#include <memory>

#include "core/op_table.h"
#include "ort/attributes.h"
#include "ort/node.h"

namespace segops::ort {

using NodeFactory = std::unique_ptr<Node> (*)(const KernelInfo*);

// Adds an operator to a domain, for one execution provider. The domain must last until the process ends.
void add_custom_op(CustomOpDomain* domain, const Signature& signature, const char* provider,
                   NodeFactory factory);

// A node with its attributes. `Device` is made from the signature and the KernelInfo, and has `run(op, node,
// context)`.
template <class Op, class Device>
class OpNode final : public Node {
 public:
  explicit OpNode(const KernelInfo* info) : Node(Op::kSignature, info), device_(Op::kSignature, info) {
    AttributeReader reader(info);
    op_.read(reader);
  }

  void compute(KernelContext* context) const override { device_.run(op_, *this, context); }

  static std::unique_ptr<Node> create(const KernelInfo* info) { return std::make_unique<OpNode>(info); }

 private:
  Op op_;
  Device device_;
};

template <class Device>
void add_custom_ops(CustomOpDomain* domain, const char* provider) {
#define SEGOPS_ADD(Op) add_custom_op(domain, Op::kSignature, provider, OpNode<Op, Device>::create);
  SEGOPS_FOR_EACH_OP(SEGOPS_ADD)
#undef SEGOPS_ADD
}

}  // namespace segops::ort
