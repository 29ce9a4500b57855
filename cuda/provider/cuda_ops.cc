// The GPU kernels as custom operators: under our own provider, and under onnxruntime-gpu's.
#include <cstring>
#include <stdexcept>

#include "kernels/driver.h"
#include "kernels/registry.h"
#include "ort/custom_ops.h"
#include "ort/domain.h"
#include "provider/gpu_call.h"
#include "provider/provider_api.h"
#include "provider/run.h"

namespace segops::ort {
namespace {

constexpr char kUncheckedEntry[] = "segops.cuda_unchecked";

// When the model runs, it would be too late: onnxruntime copies the strings first.
void refuse_strings(const Signature& signature, const KernelInfo* info) {
  size_t count = 0;
  check(api.KernelInfo_GetInputCount(info, &count));
  for (size_t i = 0; i < count; ++i) {
    TypeInfo* type = nullptr;
    if (!succeeded(provider_api().KernelInfo_GetInputTypeInfo(info, i, &type))) continue;  // It is omitted.
    const Owned<TypeInfo> owner(type, provider_api().ReleaseTypeInfo);
    if (is_string_tensor(type)) fail({signature.input_name(i), " has type string, expected numbers"});
  }
}

// After a node's error, onnxruntime-gpu would keep what was captured so far, and replay it from then on, with
// stale outputs and no error. Waiting for a stream that is being captured spoils the capture.
void spoil_capture(cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  cudaGetLastError();
}

class CudaDevice {
 public:
  // The allocator of the node's outputs tells the device.
  CudaDevice(const Signature& signature, const KernelInfo* info)
      : is_unchecked_(is_on(config_entry(info, kUncheckedEntry))) {
    refuse_strings(signature, info);
    Allocator* allocator = nullptr;
    check(provider_api().KernelInfoGetAllocator(info, MemoryType::kDefault, &allocator));
    const Owned<Allocator> owner(allocator, api.ReleaseAllocator);
    int number = 0;
    const char* name = nullptr;
    check(provider_api().MemoryInfoGetId(allocator->Info(allocator), &number));
    check(provider_api().MemoryInfoGetName(allocator->Info(allocator), &name));
    device_ = &cuda::Device::get(number);
    route_ = std::strcmp(name, kMemoryName) == 0 ? Route::kOurProvider : Route::kCudaProvider;
  }

  template <class Op>
  void run(const Op& op, const Node& node, KernelContext* kernel_context) const {
    enqueue(node, kernel_context, [&](cuda::Context& context) { cuda::run(op, context); });
  }

 private:
  void enqueue(const Node& node, KernelContext* kernel_context,
               const std::function<void(cuda::Context&)>& work) const {
    const cuda::DeviceScope scope(device_->number);
    const cudaStream_t stream = stream_of(kernel_context);
    const bool is_capturing = cuda::is_capturing(stream);
    Run* run = Run::current(route_);
    cuda::PendingChecks* deferred = !run ? nullptr : is_capturing ? run->captured_checks : &run->checks;
    if (run) run->has_nodes = true;
    try {
      GpuCall call(node, kernel_context, *device_, stream,
                   {node.label(), deferred, is_capturing, is_unchecked_});
      work(call.context);
      call.context.finish();
    } catch (...) {
      if (is_capturing) spoil_capture(stream);
      if (!run) throw;
      run->has_failed = true;
      if (is_capturing) run->capture_failure = current_failure(node.label());
      if (!is_capturing) run->checks.settle();  // An earlier fault is the likelier cause.
      throw;
    }
  }

  cudaStream_t stream_of(const KernelContext* context) const {
    void* stream = nullptr;
    check(provider_api().KernelContext_GetGPUComputeStream(context, &stream));
    if (route_ == Route::kCudaProvider) return static_cast<cudaStream_t>(stream);
    // Our provider allocates, frees and copies on the default stream, and this one does not wait for it.
    if (stream) {
      throw std::runtime_error(std::string("cannot use the memory of ") + kProviderName +
                               " on another provider's stream: use CUDAExecutionProvider alone");
    }
    return Run::provider_stream();
  }

  const cuda::Device* device_;
  Route route_;
  bool is_unchecked_;
};

}  // namespace

void add_cuda_ops(CustomOpDomain* domain, bool allow_cuda_provider) {
  add_custom_ops<CudaDevice>(domain, kProviderName);
  if (allow_cuda_provider && cuda::can_join_cuda_provider())
    add_custom_ops<CudaDevice>(domain, "CUDAExecutionProvider");
}

}  // namespace segops::ort
