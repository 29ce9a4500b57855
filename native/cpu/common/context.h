// What a CPU kernel is given: its call, a thread pool and scratch memory.
#pragma once

#include <atomic>
#include <cstdint>
#include <new>

#include "core/call.h"
#include "core/matrix_product.h"

namespace segops::cpu {

// Enough tasks to keep every core busy to the end. Only cuts that cannot change a result may depend on it.
int64_t balancing_tasks();

// How many tasks to cut `bytes` of memory traffic into. Waking a thread costs about as much as one task.
inline int64_t task_count(int64_t bytes, int64_t most = balancing_tasks()) {
  constexpr int64_t kTaskBytes = 128 << 10;
  return bytes < 4 * kTaskBytes ? 1 : greater<int64_t>(1, lesser(bytes / kTaskBytes, most));
}

// Where part `i` of `parts` nearly equal ones of [0, total) starts.
inline int64_t part_start(int64_t total, int64_t parts, int64_t i) {
  return total / parts * i + lesser(i, total % parts);
}

// Refers to a function that outlives it. Unlike std::function it never allocates, and unlike a template
// parameter it is compiled into one place.
template <class... Arguments>
class Callback {
 public:
  template <class F>
  Callback(const F& f)
      : f_(&f), call_([](const void* f, Arguments... all) { (*static_cast<const F*>(f))(all...); }) {}
  void operator()(Arguments... all) const { call_(f_, all...); }

 private:
  const void* f_;
  void (*call_)(const void*, Arguments...);
};

class Context {
 public:
  Call& call;

  // Runs `f(i)` for each i in [0, count), in any order. The number of threads is unknown to kernels, so
  // their results cannot depend on it.
  void parallel(int64_t count, Callback<int64_t> f);

  // Runs `f(begin, end)` over ranges that cover [0, total), for items of about `item_bytes` each.
  void parallel_ranges(int64_t total, int64_t item_bytes, Callback<int64_t, int64_t> f);

  // Uninitialised memory that lasts until the kernel returns. Not for use inside tasks.
  template <class T>
  T* scratch(int64_t count) {
    if (count > machine_memory().bytes / static_cast<int64_t>(sizeof(T))) throw std::bad_alloc();
    const size_t bytes = (static_cast<size_t>(count) * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
    if (bytes > sizeof(small_) - used_) return static_cast<T*>(allocate(bytes));
    used_ += bytes;
    return reinterpret_cast<T*>(small_ + used_ - bytes);
  }

  // Of float32 or float64, on all threads, or inside a task on its own.
  virtual void multiply(const MatrixProduct& product, bool is_in_task = false) = 0;

 protected:
  explicit Context(Call& call) : call(call) {}
  ~Context() = default;

  virtual void run_tasks(int64_t count, void (*task)(void*, size_t), void* state) = 0;
  virtual void* allocate(size_t bytes) = 0;

 private:
  static constexpr size_t kAlignment = 16;
#ifdef __SANITIZE_ADDRESS__
  alignas(kAlignment) char small_[1];  // An overrun inside a shared buffer would go unseen.
#else
  alignas(kAlignment) char small_[4096];
#endif
  size_t used_ = 0;
};

}  // namespace segops::cpu
