#include "provider/gpu_call.h"

#include "core/error.h"
#include "provider/provider_api.h"

namespace segops::ort {
namespace {

// A caller may bind any address. One misaligned access would end all use of the GPU by this process.
bool is_aligned(const void* data, DType type) {
  return reinterpret_cast<uintptr_t>(data) % size_of(type) == 0;
}

}  // namespace

GpuCall::GpuCall(const Node& node, KernelContext* kernel_context, const cuda::Device& device,
                 cudaStream_t stream, cuda::Reporting reporting)
    : NodeCall(node, kernel_context, {device.memory, "this GPU's memory"}),
      context(*this, device, stream, reporting) {
  for (size_t i = 0; i < input_count(); ++i) {
    if (!inputs_[i] || inputs_[i].bytes() == 0) continue;
    const Value* value = nullptr;
    check(api.KernelContext_GetInput(kernel_context, i, &value));
    place_input(i, signature_.input(i), gpu_of(value));
  }
}

// onnxruntime gives a value one place per node, even if it is both a host input and a device input of it.
void GpuCall::place_input(size_t position, const InputSpec& spec, int gpu) {
  Tensor& tensor = inputs_[position];
  if (gpu >= 0 && gpu != context.device.number) {
    fail({signature_.input_name(position), " is on GPU ", gpu, ", expected GPU ", context.device.number});
  }
  if (spec.on_host ? gpu < 0 : gpu >= 0 && is_aligned(tensor.data, tensor.type)) return;
  if (spec.on_host || gpu < 0) context.prepare_to_wait("reads one value both on the host and on the GPU");
  void* placed = nullptr;
  if (spec.on_host) {
    placed = downloaded_.emplace_back(tensor.elements()).data();
    context.copy_and_wait(placed, tensor.data, tensor.bytes(), cudaMemcpyDeviceToHost);
  } else {
    placed = context.scratch<char>(tensor.bytes());
    gpu < 0 ? context.copy_and_wait(placed, tensor.data, tensor.bytes(), cudaMemcpyHostToDevice)
            : context.copy(placed, tensor.data, tensor.bytes());
  }
  tensor.data = placed;
}

void* GpuCall::allocate_output(size_t position, DType type, const Shape& shape) {
  void* data = NodeCall::allocate_output(position, type, shape);
  if (!is_aligned(data, type)) {
    fail({"output ", signature_.output(position).name,
          " is bound to a misaligned address, expected a multiple of ", size_of(type)});
  }
  return data;
}

}  // namespace segops::ort
