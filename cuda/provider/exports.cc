// What the library exports about GPUs, beside onnxruntime's entry points. backends/cuda/library.py calls
// these.
#include "core/signature.h"
#include "kernels/device.h"
#include "kernels/driver.h"
#include "ort/domain.h"
#include "provider/memory.h"
#include "provider/outcome.h"
#include "provider/run.h"

namespace segops::ort {
namespace {

thread_local std::string last_error;

}  // namespace

int keep(const Failure& failure) {
  last_error = failure.message;
  return static_cast<int>(failure.kind);
}

SEGOPS_EXPORT const char* SegopsLastError() noexcept { return last_error.c_str(); }

// The number of GPUs, or minus CUDA's error code. Apart from SegopsDescribe because it starts the driver,
// which a forked process then cannot use.
SEGOPS_EXPORT int SegopsCountGpus() noexcept {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  cudaGetLastError();
  return result == cudaSuccess ? count : -static_cast<int>(result);
}

SEGOPS_EXPORT int SegopsDriverVersion() noexcept { return cuda::driver_version(); }
SEGOPS_EXPORT int SegopsRuntimeVersion() noexcept { return CUDART_VERSION; }
SEGOPS_EXPORT int SegopsCanJoinCudaProvider() noexcept { return cuda::can_join_cuda_provider(); }

// Launches a kernel there.
SEGOPS_EXPORT int SegopsProbeGpu(int device) noexcept {
  return outcome_of("GPU " + std::to_string(device), [&] { cuda::Device::get(device); });
}

// Under CUDAExecutionProvider, the nodes of a run that this thread makes between these two calls do not wait,
// and SegopsEndRun reports bad input. It must be called, whether or not the run succeeded.
//
// A session that captures CUDA graphs needs `graph_checks` of its own, and makes one run at a time.
SEGOPS_EXPORT int SegopsBeginRun(cuda::PendingChecks* graph_checks) noexcept {
  return outcome_of(kDomain, [&] {
    auto run = std::make_unique<Run>(Route::kCudaProvider);
    run->captured_checks = graph_checks;
    Run::begin(std::move(run));
  });
}

SEGOPS_EXPORT int SegopsEndRun() noexcept {
  const std::unique_ptr<Run> run = Run::end();
  if (!run) return 0;
  const int outcome = outcome_of(kDomain, [&] {
    if (run->captured_checks) run->captured_checks->settle_replay();
    run->checks.settle();
  });
  return outcome == 0 && run->capture_failure ? keep(*run->capture_failure) : outcome;
}

SEGOPS_EXPORT cuda::PendingChecks* SegopsCreateGraphChecks() noexcept { return new cuda::PendingChecks; }

SEGOPS_EXPORT void SegopsReleaseGraphChecks(cuda::PendingChecks* graph_checks) noexcept {
  graph_checks->forget_streams();
  delete graph_checks;
}

// Device memory and copies on the default stream. onnxruntime's own depend on which of its wheels is
// installed.

SEGOPS_EXPORT int SegopsAllocate(int device, size_t bytes, void** block) noexcept {
  return outcome_of(kDomain, [&] {
    const cuda::DeviceScope scope(device);
    *block = cuda::Device::get(device).allocate(bytes, nullptr);
  });
}

SEGOPS_EXPORT int SegopsFree(int device, void* block) noexcept {
  return outcome_of(kDomain, [&] {
    const cuda::DeviceScope scope(device);
    cuda::check(cudaFreeAsync(block, nullptr));
    cuda::Device::get(device).keep_spare_memory();
  });
}

// The host is GPU -1.
SEGOPS_EXPORT int SegopsCopy(void* to, int to_gpu, const void* from, int from_gpu, size_t bytes) noexcept {
  return outcome_of(kDomain, [&] { enqueue_copy(to, to_gpu, from, from_gpu, bytes); });
}

SEGOPS_EXPORT int SegopsWait(int device) noexcept {
  return outcome_of(kDomain, [&] { wait_for_default_stream(device); });
}

}  // namespace segops::ort
