// The GPU kernels as custom operators: under our own provider, and under onnxruntime-gpu's.
#include <stdexcept>

#include "kernels/context.h"
#include "ort/custom_ops.h"
#include "ort/domain.h"
#include "provider/provider_api.h"

namespace segops::ort {
namespace {

// onnxruntime-gpu's stream, or under our own provider, the default stream.
cudaStream_t stream_of(const KernelContext* context) {
  void* opaque = nullptr;
  check(provider_api().KernelContext_GetGPUComputeStream(context, &opaque));
  const auto stream = static_cast<cudaStream_t>(opaque);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (stream) cuda::check(cudaStreamIsCapturing(stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) {
    throw std::runtime_error(
        "cannot be captured in a CUDA graph: it reads its checks and sizes back to the host");
  }
  return stream;
}

class CudaDevice {
 public:
  explicit CudaDevice(const KernelInfo*) {}

  template <class Op>
  void run(const Op& op, const Node& node, KernelContext* kernel_context) const {
    static_assert(!Op::kInputs[0].optional && !Op::kInputs[0].on_host, "the first input tells the device");
    const Value* first = nullptr;
    check(api.KernelContext_GetInput(kernel_context, 0, &first));
    const int number = first ? gpu_of(first) : -1;
    if (number < 0) throw std::runtime_error("its first input is not on an NVIDIA GPU");
    const cuda::DeviceScope scope(number);
    const cuda::Device& device = cuda::Device::get(number);
    NodeCall call(node, kernel_context, {device.memory, "this GPU's memory"});
    cuda::Context context(call, device, stream_of(kernel_context));
    cuda::run(op, context);
  }
};

}  // namespace

void add_cuda_ops(CustomOpDomain* domain) {
  add_custom_ops<CudaDevice>(domain, kProviderName);
#ifndef SEGOPS_EMULATED  // The emulator could not read a real GPU's memory.
  add_custom_ops<CudaDevice>(domain, "CUDAExecutionProvider");
#endif
}

}  // namespace segops::ort
