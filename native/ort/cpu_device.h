// Runs the CPU kernels on onnxruntime's thread pool and allocator.
#pragma once

#include <vector>

#include "cpu/common/dispatch.h"
#include "ort/mat_mul.h"
#include "ort/node.h"

namespace segops::ort {

class CpuContext final : public cpu::Context {
 public:
  CpuContext(Call& call, KernelContext* context, const std::optional<MatMul>& mat_mul)
      : cpu::Context(call), context_(context), mat_mul_(mat_mul) {}
  ~CpuContext();

  void multiply(const MatrixProduct& product, bool is_in_task) override;

 private:
  void run_tasks(int64_t count, void (*task)(void*, size_t), void* state) override;
  void* allocate(size_t bytes) override;

  KernelContext* context_;
  const std::optional<MatMul>& mat_mul_;
  Allocator* allocator_ = nullptr;
  std::vector<void*> blocks_;
};

class CpuDevice {
 public:
  CpuDevice(const Signature& signature, const KernelInfo* info);

  template <class Op>
  void run(const Op& op, const Node& node, KernelContext* kernel_context) const {
    NodeCall call(node, kernel_context, machine_memory());
    CpuContext context(call, kernel_context, mat_mul_);
    cpu::run(instruction_set_, op, context);
  }

 private:
  cpu::InstructionSet instruction_set_;
  std::optional<MatMul> mat_mul_;  // Only for the operators that multiply.
};

}  // namespace segops::ort
