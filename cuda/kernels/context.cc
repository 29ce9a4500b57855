#include "kernels/context.h"

#include <new>

namespace segops::cuda {
namespace {

// A Loop may run a node any number of times, and each check holds pinned memory.
constexpr size_t kMostDeferredChecks = 4096;

}  // namespace

Context::~Context() {
  for (void* block : blocks_) {
    if (cudaFreeAsync(block, stream) != cudaSuccess) cudaGetLastError();
  }
}

void* Context::allocate(int64_t count, int64_t size) {
  if (count > device.memory / size) throw std::bad_alloc();
  if (count == 0) return nullptr;
  blocks_.reserve(blocks_.size() + 1);
  return blocks_.emplace_back(device.allocate(count * size, stream));
}

// An output may be bound onto its input, and CUDA forbids a copy that overlaps.
void Context::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0 && to != from) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

void Context::clear(void* to, int64_t bytes, int byte) const {
  if (bytes > 0) check(cudaMemsetAsync(to, byte, bytes, stream));
}

void Context::prepare_to_wait(const char* why) {
  if (reporting_.is_capturing) fail({"cannot be captured in a CUDA graph: it ", why});
  reporting_.is_unchecked = false;
}

void Context::copy_and_wait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) {
  launch_remaining_checks(*this);
  check(cudaMemcpyAsync(to, from, bytes, kind, stream));
  check(cudaStreamSynchronize(stream));
  checks().settle();
}

FaultRecord* Context::add_check(std::function<void(const Fault&)> refuse) {
  if (reporting_.is_unchecked) return ignored_record();
  if (!reporting_.deferred) {
    prepare_to_wait(
        "waits to report bad input. In onnxruntime, use onnx_segops.InferenceSession, which reports it after "
        "each replay, or set segops.cuda_unchecked");
  }
  return checks().add(Check(reporting_.label, std::move(refuse)), device.number, stream);
}

void Context::finish() {
  launch_remaining_checks(*this);
  if (!reporting_.deferred || (!reporting_.is_capturing && checks().size() > kMostDeferredChecks)) {
    checks().settle();
  }
}

}  // namespace segops::cuda
