// A GPU, its memory pool, and the errors of CUDA's runtime.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace segops::cuda {

// Throws for any error, and clears it, so that it is not reported again to another user of the thread.
void check(cudaError_t result);

struct Device {
  int number;
  int multiprocessors;
  int64_t memory;
  cudaMemPool_t pool;

  // Throws if the kernels cannot run there.
  static const Device& get(int number);

  // Stream-ordered: the memory is for work on `stream`, and goes back to the pool through cudaFreeAsync.
  void* allocate(size_t bytes, cudaStream_t stream) const;

  // Lets the pool keep a quarter of the card beyond what is in use now. CUDA's own threshold counts the
  // memory in use too, so large weights would leave a run's temporaries nothing to be kept in.
  void keep_spare_memory() const;
};

// Makes a device current on this thread, for a while. It then restores the thread's context, and not its
// device: a thread that has none reports device 0, and selecting that would take memory on that card.
//
// Meanwhile the thread may wait and allocate although another is capturing a graph. By default CUDA refuses
// that, and spoils the capture.
class DeviceScope {
 public:
  explicit DeviceScope(int number);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  void* previous_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

bool is_capturing(cudaStream_t stream);

}  // namespace segops::cuda
