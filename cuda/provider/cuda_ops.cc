// The GPU kernels as custom operators: under our own provider, and under onnxruntime-gpu's.
#include <cstring>
#include <stdexcept>

#include "kernels/context.h"
#include "ort/custom_ops.h"
#include "ort/domain.h"
#include "provider/gpu_call.h"
#include "provider/provider_api.h"

namespace segops::ort {
namespace {

class CudaDevice {
 public:
  // The allocator of the node's outputs tells the device.
  explicit CudaDevice(const KernelInfo* info) {
    Allocator* allocator = nullptr;
    check(provider_api().KernelInfoGetAllocator(info, MemoryType::kDefault, &allocator));
    const Owned<Allocator> owner(allocator, api.ReleaseAllocator);
    int number = 0;
    const char* name = nullptr;
    check(provider_api().MemoryInfoGetId(allocator->Info(allocator), &number));
    check(provider_api().MemoryInfoGetName(allocator->Info(allocator), &name));
    device_ = &cuda::Device::get(number);
    has_our_allocator_ = std::strcmp(name, kMemoryName) == 0;
  }

  template <class Op>
  void run(const Op& op, const Node& node, KernelContext* kernel_context) const {
    const cuda::DeviceScope scope(device_->number);
    GpuCall call(node, kernel_context, *device_, stream_of(kernel_context));
    cuda::run(op, call.context);
  }

 private:
  // onnxruntime-gpu's stream, or under our own provider, the default stream.
  cudaStream_t stream_of(const KernelContext* context) const {
    void* opaque = nullptr;
    check(provider_api().KernelContext_GetGPUComputeStream(context, &opaque));
    const auto stream = static_cast<cudaStream_t>(opaque);
    if (!stream) return stream;
    // Our provider allocates, frees and copies on the default stream, and this one does not wait for it.
    if (has_our_allocator_) {
      throw std::runtime_error(std::string("cannot use the memory of ") + kProviderName +
                               " on another provider's stream: use CUDAExecutionProvider alone");
    }
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(stream, &capture));
    if (capture != cudaStreamCaptureStatusNone) {
      throw std::runtime_error(
          "cannot be captured in a CUDA graph: it reads its checks and sizes back to the host");
    }
    return stream;
  }

  const cuda::Device* device_;
  bool has_our_allocator_;
};

}  // namespace

void add_cuda_ops(CustomOpDomain* domain) {
  add_custom_ops<CudaDevice>(domain, kProviderName);
#ifndef SEGOPS_EMULATED  // The emulator could not read a real GPU's memory.
  add_custom_ops<CudaDevice>(domain, "CUDAExecutionProvider");
#endif
}

}  // namespace segops::ort
