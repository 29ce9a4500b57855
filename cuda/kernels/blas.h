// Matrix products, which are cuBLAS's. The emulator has a stand-in.
#pragma once

#include "core/matrix_product.h"
#include "kernels/context.h"

namespace segops::cuda {

// Enqueues a product of any float type, which adds to what the result holds if it `accumulates`.
void multiply(const Context& context, const MatrixProduct& product, bool accumulates);

}  // namespace segops::cuda
