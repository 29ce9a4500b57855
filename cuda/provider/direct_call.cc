// Runs one operator on a caller's tensors and stream, with no session. backends/cuda/direct_call.py calls it.
#include <cstring>

#include "kernels/registry.h"
#include "ort/domain.h"
#include "provider/outcome.h"

namespace segops::ort {
namespace {

// An omitted input has type 0. Each is dense, and on the GPU unless the signature says that it is the host's.
struct GivenTensor {
  int64_t type, rank;
  const int64_t* dims;
  const void* data;
};

// Text, or numbers: int64 or float32, as the signature says. The caller has checked them against the
// signature.
struct GivenAttribute {
  const char *name, *text;
  int64_t count;
  const void* values;
};

// Returns whether it could allocate the output.
using AllocateOutput = bool (*)(size_t position, int type, const int64_t* dims, size_t rank, void** data);

struct Request {
  const char *op, *label;
  const GivenTensor* inputs;
  const GivenAttribute* attributes;
  size_t input_count, attribute_count, output_count;
  AllocateOutput allocate;
  cudaStream_t stream;
  int device;
};

struct GivenAttributeReader {
  const Request& request;

  const GivenAttribute* find(const char* name) const {
    for (size_t i = 0; i < request.attribute_count; ++i) {
      if (std::strcmp(request.attributes[i].name, name) == 0) return &request.attributes[i];
    }
    return nullptr;
  }

  void require(const char*) const {}
  void flag(const char* name, bool& target) const { number<int64_t>(name, target, 0, 1); }

  template <class N, class Target>
  void number(const char* name, Target& target, N, N) const {
    if (const GivenAttribute* given = find(name)) target = *static_cast<const N*>(given->values);
  }

  template <class N, class Target>
  void numbers(const char* name, Target& target, N, N) const {
    if (const GivenAttribute* given = find(name)) {
      const N* values = static_cast<const N*>(given->values);
      target = std::vector<N>(values, values + given->count);
    }
  }

  template <class Target>
  void string(const char* name, Target& target) const {
    if (const GivenAttribute* given = find(name)) target = std::string(given->text, given->count);
  }

  template <class Enum, class Target>
  void choice(const char* name, Target& target, const char* const* spellings,
              std::initializer_list<Enum> allowed) const {
    const GivenAttribute* given = find(name);
    for (Enum value : allowed) {
      if (given && std::strcmp(given->text, spellings[static_cast<int>(value)]) == 0) target = value;
    }
  }
};

class DirectCall final : public Call {
 public:
  DirectCall(const Signature& signature, const Request& request, const cuda::Device& device)
      : Call(signature, request.input_count, {device.memory, "this GPU's memory"}), request_(request) {
    for (size_t i = 0; i < request.input_count; ++i) {
      const GivenTensor& given = request.inputs[i];
      inputs_[i] = {static_cast<DType>(given.type), Shape(given.dims, given.dims + given.rank), given.data};
    }
    signature.check(inputs_);
  }

  size_t output_count() const override { return request_.output_count; }
  bool has_output(size_t position) const override { return position < request_.output_count; }

 private:
  void* allocate_output(size_t position, DType type, const Shape& shape) override {
    void* data = nullptr;
    if (!request_.allocate(position, static_cast<int>(type), shape.data(), shape.size(), &data))
      throw std::bad_alloc();
    return data;
  }

  const Request& request_;
};

template <class Op>
void run_directly(const Request& request) {
  Op op;
  GivenAttributeReader reader{request};
  op.read(reader);
  const cuda::Device& device = cuda::Device::get(request.device);
  const cuda::DeviceScope scope(request.device);
  const std::string label = request.label;
  DirectCall call(Op::kSignature, request, device);
  cuda::Context context(call, device, request.stream, {label, nullptr, cuda::is_capturing(request.stream)});
  cuda::run(op, context);
  context.finish();
}

}  // namespace

// It waits for the stream only if the operator has indices or segments to check.
SEGOPS_EXPORT int SegopsRunOperator(const void* given) noexcept {
  const auto& request = *static_cast<const Request*>(given);
  return outcome_of(request.label, [&] {
#define SEGOPS_TRY(Op) \
  if (std::strcmp(request.op, #Op) == 0) return run_directly<Op>(request);
    SEGOPS_FOR_EACH_OP(SEGOPS_TRY)
#undef SEGOPS_TRY
    fail({"is no operator of this library"});
  });
}

}  // namespace segops::ort
