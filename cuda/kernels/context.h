// What a GPU kernel's host side is given: its call, a stream, scratch memory, and a place for its checks.
#pragma once

#include <utility>
#include <vector>

#include "core/call.h"
#include "kernels/checks.h"
#include "kernels/device.h"

namespace segops::cuda {

// Who learns of bad input, and when.
struct Reporting {
  const std::string& label;
  // The run's checks, which someone settles after it. Without them, the call waits for its own.
  PendingChecks* deferred = nullptr;
  bool is_capturing = false;
  // Then only a call that waits for a size reports anything.
  bool is_unchecked = false;
};

class Context {
 public:
  // The device is current.
  Context(Call& call, const Device& device, cudaStream_t stream, Reporting reporting)
      : call(call), device(device), stream(stream), reporting_(reporting) {}
  Context(const Context&) = delete;
  ~Context();

  // Uninitialised device memory, for the work that this call enqueues.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(allocate(count, sizeof(T)));
  }

  // Within the device.
  void copy(void* to, const void* from, int64_t bytes) const;
  void clear(void* to, int64_t bytes, int byte = 0) const;

  // Comes before the checks of a call that will wait, and refuses if it cannot. `why` completes "it".
  void prepare_to_wait(const char* why = "waits for an output's size, which depends on the data");
  // From or to the host. It raises any fault so far, so that nothing is made of a bad input's results.
  void copy_and_wait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind);

  template <class T>
  T download(const T* from) {
    T value;
    copy_and_wait(&value, from, sizeof(T), cudaMemcpyDeviceToHost);
    return value;
  }

  // Where a kernel is to record a fault, and how to refuse it.
  FaultRecord* add_check(std::function<void(const Fault&)> refuse);
  Checker take_checker() { return std::exchange(checker, {}); }

  // Ends the call: its checks are launched, and then deferred or waited for.
  void finish();

  Call& call;
  const Device& device;
  const cudaStream_t stream;
  Checker checker;  // The checks that no launch has carried yet.

 private:
  void* allocate(int64_t count, int64_t size);
  PendingChecks& checks() { return reporting_.deferred ? *reporting_.deferred : own_checks_; }

  Reporting reporting_;
  PendingChecks own_checks_;
  std::vector<void*> blocks_;
};

}  // namespace segops::cuda
