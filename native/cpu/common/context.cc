#include "cpu/common/context.h"

#include <exception>
#include <thread>

namespace segops::cpu {

int64_t balancing_tasks() {
  static const int64_t tasks = 16 * int64_t{greater(std::thread::hardware_concurrency(), 2u)};
  return tasks;
}

void Context::parallel(int64_t count, Callback<int64_t> f) {
  if (count <= 1) {
    if (count == 1) f(0);
    return;
  }
  struct State {
    Callback<int64_t> f;
    std::atomic<bool> failed;
    std::exception_ptr error;
  } state{f, {false}, nullptr};
  const auto task = [](void* opaque, size_t i) {
    State& state = *static_cast<State*>(opaque);
    try {
      state.f(static_cast<int64_t>(i));
    } catch (...) {
      if (!state.failed.exchange(true)) state.error = std::current_exception();
    }
  };
  run_tasks(count, task, &state);
  if (state.error) std::rethrow_exception(state.error);
}

void Context::parallel_ranges(int64_t total, int64_t item_bytes, Callback<int64_t, int64_t> f) {
  const int64_t parts = lesser(total, task_count(total * item_bytes));
  parallel(parts, [&](int64_t i) { f(part_start(total, parts, i), part_start(total, parts, i + 1)); });
}

}  // namespace segops::cpu
