// A context for use inside a task: its own tasks run in turn, and its scratch memory is freed with it.
#pragma once

#include <memory>
#include <vector>

#include "cpu/common/context.h"

namespace segops::cpu {

class TaskContext final : public Context {
 public:
  explicit TaskContext(Context& outer) : Context(outer.call), outer_(outer) {}

  void multiply(const MatrixProduct& product, bool) override { outer_.multiply(product, true); }

 private:
  void run_tasks(int64_t count, void (*task)(void*, size_t), void* state) override {
    for (int64_t i = 0; i < count; ++i) task(state, i);
  }
  void* allocate(size_t bytes) override {
    return blocks_.emplace_back(std::unique_ptr<char[]>(new char[bytes])).get();
  }

  Context& outer_;
  std::vector<std::unique_ptr<char[]>> blocks_;
};

}  // namespace segops::cpu
