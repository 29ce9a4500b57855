// Data inputs are declared with no type, and there is one overload per choice of index types. onnxruntime
// then gives untyped outputs the type of the last untyped input, which is right where all data has one type.
// Elsewhere the outputs' types have overloads too. A shape inference function would be worse: it cannot set a
// type without also claiming a rank.
#include "ort/custom_ops.h"

#include <algorithm>
#include <deque>
#include <mutex>

namespace segops::ort {
namespace {

using InputTypes = std::vector<DType>;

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
    const InputSpec& spec = self(op).signature->inputs[i];
    return spec.variadic ? Arity::kVariadic : spec.optional ? Arity::kOptional : Arity::kRequired;
  };
  op.GetInputMemoryType = [](const CustomOp* op, size_t i) {
    return self(op).signature->inputs[i].on_host ? MemoryType::kHostInput : MemoryType::kDefault;
  };
  op.GetOutputTypeCount = [](const CustomOp* op) { return self(op).signature->output_count; };
  op.GetOutputType = output_type;
  op.GetOutputCharacteristic = output_arity;
  op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = [](const CustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity = [](const CustomOp* op) -> int {
    return self(op).signature->input(SIZE_MAX).like >= 0;
  };
  op.GetVariadicOutputHomogeneity = [](const CustomOp*) { return 1; };
  // onnxruntime keeps one schema per name, so the newest signature is registered for all of its versions.
  op.GetStartVersion = [](const CustomOp* op) { return self(op).signature->since_version; };
  op.GetEndVersion = [](const CustomOp*) { return INT32_MAX; };
  op.CreateKernelV2 = create_kernel;
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
  return op;
}

// Whether there is an overload for each type of the inputs that are like input `leader`.
bool has_overloads(const Signature& signature, int leader) {
  if (!signature.inputs[leader].is_data) return true;
  const auto is_other = [&](const InputSpec& spec) {
    return spec.like < 0 || (spec.is_data && spec.like != leader);
  };
  const auto follows = [&](const OutputSpec& spec) { return spec.like == leader; };
  return std::any_of(signature.inputs, signature.inputs + signature.input_count, is_other) &&
         std::any_of(signature.outputs, signature.outputs + signature.output_count, follows);
}

std::vector<InputTypes> type_choices(const Signature& signature) {
  std::vector<InputTypes> choices{InputTypes(signature.input_count)};
  for (size_t i = 0; i < signature.input_count; ++i) {
    const InputSpec& spec = signature.inputs[i];
    if (spec.like < 0 || !has_overloads(signature, spec.like)) continue;
    std::vector<InputTypes> extended;
    for (InputTypes choice : choices) {
      for (TypeSet left = spec.types; left; left &= left - 1) {
        choice[i] = only_type(left);
        if (choice[i] == choice[spec.like]) extended.push_back(choice);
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
