// What a GPU kernel's host side is given: its call, a stream and scratch memory.
#pragma once

#include <cuda_runtime.h>

#include <vector>

#include "core/call.h"
#include "core/op_table.h"

namespace segops::cuda {

// Throws for any error, and clears it, so that it is not reported again to another user of the thread.
void check(cudaError_t result);

// A device's memory pool, and what launches need to know about it.
struct Device {
  int number;
  int multiprocessors;
  int64_t memory;
  cudaMemPool_t pool;

  static const Device& get(int number);

  // Stream-ordered: the memory is for work on `stream`, and goes back to the pool through cudaFreeAsync.
  void* allocate(size_t bytes, cudaStream_t stream) const;
};

// Makes a device current on this thread, for a while. It then restores the thread's context, and not its
// device: a thread that has none reports device 0, and selecting that would take memory on that card.
class DeviceScope {
 public:
  explicit DeviceScope(int number);
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  void* previous_;
};

class Context {
 public:
  Context(Call& call, const Device& device, cudaStream_t stream)
      : call(call), device(device), stream(stream) {}
  Context(const Context&) = delete;
  ~Context();

  // Uninitialised device memory, for the work that this call enqueues.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count, sizeof(T)));
  }

  // Within the device.
  void copy(void* to, const void* from, int64_t bytes) const;
  // From or to the host, whose memory CUDA may use until the stream has been waited for.
  void copy_and_wait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const;
  void clear(void* to, int64_t bytes, int byte = 0) const;

  // Waits for the stream.
  template <class T>
  T download(const T* from) const {
    T value;
    copy_and_wait(&value, from, sizeof(T), cudaMemcpyDeviceToHost);
    return value;
  }

  Call& call;
  const Device& device;
  const cudaStream_t stream;

 private:
  void* allocate(int64_t count, int64_t size);

  std::vector<void*> blocks_;
};

#define SEGOPS_DECLARE_OP(Op) void run(const Op& op, Context& context);
SEGOPS_FOR_EACH_OP(SEGOPS_DECLARE_OP)
#undef SEGOPS_DECLARE_OP

}  // namespace segops::cuda
