// Data inputs are declared with no type, and there is one overload per choice of index types. onnxruntime
// then gives untyped outputs the type of the untyped inputs, which is right for every operator. A shape
// inference function would be worse: it cannot set a type without also claiming a rank.
#include "ort/custom_ops.h"

#include <array>
#include <deque>
#include <mutex>

namespace segops::ort {
namespace {

using InputTypes = std::array<DType, kMostInputs>;

struct Overload : CustomOp {
  const Signature* signature;
  const char* provider;
  NodeFactory factory;
  InputTypes types;
};

const Overload& self(const CustomOp* op) { return *static_cast<const Overload*>(op); }

ElementType output_type(const CustomOp* op, size_t position) {
  const OutputSpec& spec = self(op).signature->outputs[position];
  return static_cast<ElementType>(spec.like < 0 ? only_type(spec.types) : self(op).types[spec.like]);
}

// onnxruntime refuses a required untyped output beside two untyped inputs, so Node checks for presence.
Arity output_arity(const CustomOp* op, size_t position) {
  return self(op).signature->outputs[position].variadic ? Arity::kVariadic : Arity::kOptional;
}

Status* create_kernel(const CustomOp* op, const Api*, const KernelInfo* info, void** kernel) {
  std::string label;
  if (Status* failed = guarded(kDomain, [&] { label = node_label(*self(op).signature, info); }))
    return failed;
  return guarded(label, [&] { *kernel = self(op).factory(info).release(); });
}

Status* compute(void* kernel, KernelContext* context) {
  const Node& node = *static_cast<const Node*>(kernel);
  return guarded(node.label(), [&] { node.compute(context); });
}

CustomOp callbacks() {
  CustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](const CustomOp* op) { return self(op).signature->name; };
  op.GetExecutionProviderType = [](const CustomOp* op) { return self(op).provider; };
  op.GetInputTypeCount = [](const CustomOp* op) { return self(op).signature->input_count; };
  op.GetInputType = [](const CustomOp* op, size_t i) { return static_cast<ElementType>(self(op).types[i]); };
  op.GetInputCharacteristic = [](const CustomOp* op, size_t i) {
    return self(op).signature->inputs[i].optional ? Arity::kOptional : Arity::kRequired;
  };
  op.GetInputMemoryType = [](const CustomOp* op, size_t i) {
    return self(op).signature->inputs[i].on_host ? MemoryType::kHostInput : MemoryType::kDefault;
  };
  op.GetOutputTypeCount = [](const CustomOp* op) { return self(op).signature->output_count; };
  op.GetOutputType = output_type;
  op.GetOutputCharacteristic = output_arity;
  op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = [](const CustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity = op.GetVariadicOutputHomogeneity = [](const CustomOp*) { return 1; };
  op.GetStartVersion = [](const CustomOp*) { return kDomainVersion; };
  op.GetEndVersion = [](const CustomOp*) { return kDomainVersion; };
  op.CreateKernelV2 = create_kernel;
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
  return op;
}

std::vector<InputTypes> type_choices(const Signature& signature) {
  std::vector<InputTypes> choices{InputTypes{}};
  for (size_t i = 0; i < signature.input_count; ++i) {
    if (signature.inputs[i].is_data) continue;
    std::vector<InputTypes> extended;
    for (InputTypes choice : choices) {
      for (TypeSet left = signature.inputs[i].types; left; left &= left - 1) {
        choice[i] = only_type(left);
        extended.push_back(choice);
      }
    }
    choices = std::move(extended);
  }
  return choices;
}

}  // namespace

void add_custom_op(CustomOpDomain* domain, const Signature& signature, const char* provider,
                   NodeFactory factory) {
  // Never destroyed: sessions may outlive this library's static destructors.
  static auto& overloads = *new std::deque<Overload>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const InputTypes& types : type_choices(signature)) {
    overloads.push_back({callbacks(), &signature, provider, factory, types});
    check(api.CustomOpDomain_Add(domain, &overloads.back()));
  }
}

}  // namespace segops::ort
