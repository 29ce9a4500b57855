// onnxruntime's own Gemm kernels, for a node of ours to call.
#pragma once

#include "core/matrix_product.h"
#include "ort/api.h"

namespace segops::ort {

class MatMul {
 public:
  explicit MatMul(const KernelInfo* info);

  // Of float32 or float64 in `memory`, on the threads of `context`.
  void run(KernelContext* context, const MemoryInfo* memory, const MatrixProduct& product) const;

 private:
  Owned<abi::Op> gemms_[2][2];  // By whether they are for float64, and whether the right operand is transposed.
};

}  // namespace segops::ort
