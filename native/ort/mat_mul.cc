#include "ort/mat_mul.h"

namespace segops::ort {
namespace {

template <class Number>
Owned<OpAttr> create_attribute(const char* name, Number value) {
  OpAttr* attribute = nullptr;
  check(api.CreateOpAttr(name, &value, 1, std::is_integral_v<Number> ? OpAttrType::kInt : OpAttrType::kFloat, &attribute));
  return {attribute, api.ReleaseOpAttr};
}

Owned<abi::Op> create_gemm(const KernelInfo* info, DType type, int64_t transposes_right) {
  const char* constraint = "T";
  const auto element = static_cast<ElementType>(type);
  // A kernel that is made this way gets no defaults.
  const Owned<OpAttr> owned[] = {create_attribute("transA", int64_t{0}), create_attribute("transB", transposes_right),
                                 create_attribute("alpha", 1.0f), create_attribute("beta", 0.0f)};
  const OpAttr* const attributes[] = {owned[0].get(), owned[1].get(), owned[2].get(), owned[3].get()};
  abi::Op* op = nullptr;
  check(api.CreateOp(info, "Gemm", "", 13, &constraint, &element, 1, attributes, 4, 2, 1, &op));
  return {op, api.ReleaseOp};
}

}  // namespace

MatMul::MatMul(const KernelInfo* info)
    : gemms_{{create_gemm(info, DType::kFloat32, 0), create_gemm(info, DType::kFloat32, 1)},
             {create_gemm(info, DType::kFloat64, 0), create_gemm(info, DType::kFloat64, 1)}} {}

void MatMul::run(KernelContext* context, const MemoryInfo* memory, const MatrixProduct& product) const {
  const auto view = [&](const void* data, int64_t rows, int64_t columns, bool is_transposed = false) {
    const int64_t shape[] = {is_transposed ? columns : rows, is_transposed ? rows : columns};
    Value* value = nullptr;
    check(api.CreateTensorWithDataAsOrtValue(memory, const_cast<void*>(data), rows * columns * size_of(product.type), shape, 2,
                                             static_cast<ElementType>(product.type), &value));
    return Owned<Value>(value, api.ReleaseValue);
  };
  const auto left = view(product.left, product.rows, product.inner);
  const auto right = view(product.right, product.inner, product.columns, product.right_is_transposed);
  const auto result = view(product.result, product.rows, product.columns);
  const Value* const inputs[] = {left.get(), right.get()};
  Value* const output = result.get();
  const abi::Op* gemm = gemms_[product.type == DType::kFloat64][product.right_is_transposed].get();
  check(api.InvokeOp(context, gemm, inputs, 2, &output, 1));
}

}  // namespace segops::ort
