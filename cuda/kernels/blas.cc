// cuBLAS is loaded when it is first needed, so that neither the build nor the other operators need it. As
// with onnxruntime, we declare the part of its ABI that we use.
#include "kernels/blas.h"

#include <dlfcn.h>
#include <library_types.h>

#include <map>
#include <mutex>

#include "core/error.h"

namespace segops::cuda {
namespace {

constexpr int kNoTranspose = 0, kTranspose = 1, kCompute32 = 68, kCompute64 = 70, kDefaultAlgorithm = -1;
constexpr int kNoReducedPrecisionReduction = 16;

template <class... Arguments>
void call_blas(const char* name, Arguments... arguments) {
  static void* const library = [] {
    const std::string file = "libcublas.so." + std::to_string(CUDART_VERSION / 1000);
    if (void* opened = dlopen(file.c_str(), RTLD_LAZY)) return opened;
    throw std::runtime_error("matrix products on a GPU need " + file + " on the loader's path: " + dlerror());
  }();
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string("cuBLAS has no ") + name);
  if (const int status = function(arguments...)) {
    throw std::runtime_error(std::string(name) + " failed with status " + std::to_string(status));
  }
}

cudaDataType blas_type(DType type) {
  if (type == DType::kFloat32) return CUDA_R_32F;
  return type == DType::kFloat64 ? CUDA_R_64F : type == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace

void multiply(const Context& context, const MatrixProduct& product, bool accumulates) {
  if (greater(product.rows, greater(product.inner, product.columns)) > INT32_MAX) {
    fail({"a product has shape ", Shape{product.rows, product.inner, product.columns},
          ", expected sizes below 2^31 on a GPU"});
  }
  // A handle per device serves every stream, one call at a time. Handles last as long as the process.
  static std::mutex mutex;
  static auto& handles = *new std::map<int, void*>;
  const std::lock_guard lock(mutex);
  void*& handle = handles[context.device.number];
  if (!handle) {
    call_blas("cublasCreate_v2", &handle);
    call_blas("cublasSetMathMode", handle, kNoReducedPrecisionReduction);
  }
  call_blas("cublasSetStream_v2", handle, context.stream);

  const bool is_double = product.type == DType::kFloat64;
  static constexpr float kFloats[] = {0, 1};
  static constexpr double kDoubles[] = {0, 1};
  const auto number = [&](int value) {
    return is_double ? static_cast<const void*>(kDoubles + value) : kFloats + value;
  };
  const cudaDataType type = blas_type(product.type);
  const int rows = static_cast<int>(product.rows), inner = static_cast<int>(product.inner),
            columns = static_cast<int>(product.columns);
  // cuBLAS is column-major, so it is given the transposed product.
  call_blas("cublasGemmEx", handle, product.right_is_transposed ? kTranspose : kNoTranspose, kNoTranspose,
            columns, rows, inner, number(1), product.right, type,
            product.right_is_transposed ? inner : columns, product.left, type, inner, number(accumulates),
            product.result, type, columns, is_double ? kCompute64 : kCompute32, kDefaultAlgorithm);
}

}  // namespace segops::cuda
