// What we ask of onnxruntime or of a BLAS.
#pragma once

#include "core/dtype.h"

namespace segops {

// result[rows, columns] = left[rows, inner] @ right[inner, columns]. All are row-major, and none is empty.
struct MatrixProduct {
  DType type;
  const void *left, *right;
  void* result;
  int64_t rows, inner, columns;
  bool right_is_transposed;  // It is stored as [columns, inner].
};

}  // namespace segops
