// The probes on the CPU and on the emulated GPU.
#include "core/error.h"
#include "cpu/common/dispatch.h"
#include "kernels/launch.h"
#include "kernels/registry.h"

namespace segops {
namespace {

template <class F>
void each(cpu::Context& context, int64_t count, F f) {
  context.parallel(count, f);
}

template <class F>
void each(cuda::Context& context, int64_t count, F f) {
  cuda::for_each(context, count, f);
}

double load(const Tensor& tensor, int64_t i) {
  if (!tensor) return 0;
  if (tensor.type == DType::kUint8) return tensor.as<uint8_t>()[i];
  return tensor.type == DType::kFloat32 ? tensor.as<float>()[i] : tensor.as<double>()[i];
}

void store(const Tensor& tensor, int64_t i, double value) {
  void* data = const_cast<void*>(tensor.data);
  if (tensor.type == DType::kFloat32) static_cast<float*>(data)[i] = value;
  if (tensor.type == DType::kFloat64) static_cast<double*>(data)[i] = value;
}

template <class Context>
void probe(const ProbeScale& op, Context& context) {
  const Tensor &x = context.call.input(op.kX), &given = context.call.input(op.kFirst);
  const Tensor y{x.type, x.shape, context.call.output(0, x.shape)};
  auto* position = static_cast<int64_t*>(context.call.output(1, x.shape));
  const int64_t first = given ? *given.as<int64_t>() : 0;
  each(context, x.rows(), [=](int64_t i) {
    store(y, i, load(x, i) * op.factor + op.shift);
    if (position) position[i] = first + i;
  });
}

template <class Context>
void probe(const ProbeSum& op, Context& context) {
  Call& call = context.call;
  const Tensor &start = call.input(op.kStart), &extra = call.input(op.kExtra);
  const Tensor sum{start.type, start.shape, call.output(0, start.shape)};
  each(context, start.rows(), [=](int64_t i) { store(sum, i, load(start, i) + load(extra, 0)); });
  for (size_t k = 0; k < lesser(call.input_count() - op.kTables, op.weights.size()); ++k) {
    const Tensor& table = call.input(op.kTables + k);
    require_shape(op.kSignature.input_name(op.kTables + k).c_str(), table, start.shape, "the shape of start");
    const double weight = k < op.signs.size() && op.signs[k] == '-' ? -op.weights[k] : op.weights[k];
    each(context, start.rows(), [=](int64_t i) { store(sum, i, load(sum, i) + load(table, i) * weight); });
  }
}

template <class Context>
void probe(const ProbeReverse&, Context& context) {
  Call& call = context.call;
  for (size_t k = 0; k < call.input_count(); ++k) {
    const Tensor& from = call.input(k == 0 ? 0 : call.input_count() - k);
    auto* to = static_cast<char*>(call.output(k, from.shape));
    if (to) each(context, from.bytes(), [=](int64_t i) { to[i] = from.as<char>()[i]; });
  }
}

}  // namespace

#define SEGOPS_DEFINE(Op)                                                         \
  void cpu::baseline::run(const Op& op, Context& context) { probe(op, context); } \
  void cuda::run(const Op& op, Context& context) { probe(op, context); }
SEGOPS_FOR_EACH_OP(SEGOPS_DEFINE)

}  // namespace segops
