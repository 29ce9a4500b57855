// A stand-in for cuBLAS.
#include "kernels/blas.h"

#include "emulator.h"
#include "kernels/packs.h"

namespace segops::cuda {

void multiply(const Context& context, const MatrixProduct& product, bool accumulates) {
  const auto held = emulator::lock();
  ++emulator::counts.launches;
  with_float_type(product.type, [&](auto element) {
    using T = decltype(element);
    check(emulator::enqueue(context.stream, [product, accumulates] {
      const T *left = static_cast<const T*>(product.left), *right = static_cast<const T*>(product.right);
      T* result = static_cast<T*>(product.result);
      for (int64_t row = 0; row < product.rows; ++row) {
        for (int64_t column = 0; column < product.columns; ++column, ++result) {
          Acc<T> sum = accumulates ? widen(*result) : 0;
          for (int64_t k = 0; k < product.inner; ++k) {
            const int64_t at =
                product.right_is_transposed ? column * product.inner + k : k * product.columns + column;
            sum += widen(left[row * product.inner + k]) * widen(right[at]);
          }
          *result = narrow<T>(sum);
        }
      }
    }));
  });
}

}  // namespace segops::cuda
