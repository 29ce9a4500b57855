// Runs the CPU kernels on onnxruntime's thread pool and allocator.
#pragma once

#include <vector>

#include "cpu/common/dispatch.h"
#include "ort/node.h"

namespace segops::ort {

class CpuContext final : public cpu::Context {
 public:
  CpuContext(Call& call, KernelContext* context) : cpu::Context(call), context_(context) {}
  ~CpuContext();

 private:
  void run_tasks(int64_t count, void (*task)(void*, size_t), void* state) override;
  void* allocate(size_t bytes) override;

  KernelContext* context_;
  Allocator* allocator_ = nullptr;
  std::vector<void*> blocks_;
};

class CpuDevice {
 public:
  CpuDevice(const Signature& signature, const KernelInfo* info);

  template <class Op>
  void run(const Op& op, const Node& node, KernelContext* kernel_context) const {
    NodeCall call(node, kernel_context, machine_memory());
    CpuContext context(call, kernel_context);
    cpu::run(instruction_set_, op, context);
  }

 private:
  cpu::InstructionSet instruction_set_;
};

}  // namespace segops::ort
