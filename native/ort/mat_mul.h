// onnxruntime's own Gemm kernels, for a node of ours to call.
#pragma once

#include <mutex>

#include "core/matrix_product.h"
#include "ort/api.h"

namespace segops::ort {

class MatMul {
 public:
  explicit MatMul(const KernelInfo* info);

  // Of float32 or float64 in `memory`. It runs on the threads of `context`, or without one on this thread
  // alone.
  void run(KernelContext* context, const MemoryInfo* memory, const MatrixProduct& product) const;

 private:
  // A kernel always takes the thread pool of the context that it is given, and that pool does not nest. So
  // a task's product goes to a session of one Gemm node and no threads, which is opened on first use.
  struct Gemm {
    Owned<abi::Op> kernel{nullptr, nullptr};
    std::once_flag is_open;
    Owned<Env> environment{nullptr, nullptr};
    Owned<Session> session{nullptr, nullptr};

    void open(DType type, bool transposes_right);
  };

  mutable Gemm gemms_[2][2];  // By whether they are for float64, and whether the right operand is transposed.
};

}  // namespace segops::ort
