#include "ort/mat_mul.h"

namespace segops::ort {
namespace {

template <class Number>
Owned<OpAttr> create_attribute(const char* name, Number value) {
  OpAttr* attribute = nullptr;
  check(api.CreateOpAttr(name, &value, 1, std::is_integral_v<Number> ? OpAttrType::kInt : OpAttrType::kFloat,
                         &attribute));
  return {attribute, api.ReleaseOpAttr};
}

Owned<abi::Op> create_gemm(const KernelInfo* info, DType type, int64_t transposes_right) {
  const char* constraint = "T";
  const auto element = static_cast<ElementType>(type);
  // A kernel that is made this way gets no defaults.
  const Owned<OpAttr> owned[] = {create_attribute("transA", int64_t{0}),
                                 create_attribute("transB", transposes_right),
                                 create_attribute("alpha", 1.0f), create_attribute("beta", 0.0f)};
  const OpAttr* const attributes[] = {owned[0].get(), owned[1].get(), owned[2].get(), owned[3].get()};
  abi::Op* op = nullptr;
  check(api.CreateOp(info, "Gemm", "", 13, &constraint, &element, 1, attributes, 4, 2, 1, &op));
  return {op, api.ReleaseOp};
}

// Fields of a protobuf message, by their numbers in onnx.proto. Every value and length here is below 128.
std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}
std::string field(int number, int value) {
  return (number < 16 ? std::string{static_cast<char>(number << 3)}
                      : std::string{static_cast<char>(number << 3), 1}) +
         static_cast<char>(value);
}

// y = Gemm(a, b), at IR version 7 and opset 13.
std::string gemm_model(DType type, bool transposes_right) {
  const auto tensor = [&](const char* name) {
    return field(1, name) + field(2, field(1, field(1, static_cast<int>(type))));
  };
  const std::string attribute = field(1, "transB") + field(3, transposes_right) + field(20, 2);
  const std::string node =
      field(1, "a") + field(1, "b") + field(2, "y") + field(4, "Gemm") + field(5, attribute);
  const std::string graph = field(1, node) + field(2, "product") + field(11, tensor("a")) +
                            field(11, tensor("b")) + field(12, tensor("y"));
  return field(1, 7) + field(7, graph) + field(8, field(2, 13));
}

}  // namespace

void MatMul::Gemm::open(DType type, bool transposes_right) {
  Env* shared = nullptr;  // The process has only one, which this holds on to.
  check(api.CreateEnv(LoggingLevel::kWarning, "segops", &shared));
  environment = {shared, api.ReleaseEnv};
  SessionOptions* options = nullptr;
  check(api.CreateSessionOptions(&options));
  const Owned<SessionOptions> owned(options, api.ReleaseSessionOptions);
  check(api.SetIntraOpNumThreads(options, 1));
  check(api.DisableMemPattern(options));  // It would keep one for each shape.
  const std::string model = gemm_model(type, transposes_right);
  Session* opened = nullptr;
  check(api.CreateSessionFromArray(shared, model.data(), model.size(), options, &opened));
  session = {opened, api.ReleaseSession};
}

MatMul::MatMul(const KernelInfo* info) {
  for (const bool is_transposed : {false, true}) {
    gemms_[0][is_transposed].kernel = create_gemm(info, DType::kFloat32, is_transposed);
    gemms_[1][is_transposed].kernel = create_gemm(info, DType::kFloat64, is_transposed);
  }
}

void MatMul::run(KernelContext* context, const MemoryInfo* memory, const MatrixProduct& product) const {
  const auto view = [&](const void* data, int64_t rows, int64_t columns, bool is_transposed = false) {
    const int64_t shape[] = {is_transposed ? columns : rows, is_transposed ? rows : columns};
    Value* value = nullptr;
    check(api.CreateTensorWithDataAsOrtValue(memory, const_cast<void*>(data),
                                             rows * columns * size_of(product.type), shape, 2,
                                             static_cast<ElementType>(product.type), &value));
    return Owned<Value>(value, api.ReleaseValue);
  };
  const auto left = view(product.left, product.rows, product.inner);
  const auto right = view(product.right, product.inner, product.columns, product.right_is_transposed);
  const auto result = view(product.result, product.rows, product.columns);
  const Value* const inputs[] = {left.get(), right.get()};
  Value* output = result.get();
  Gemm& gemm = gemms_[product.type == DType::kFloat64][product.right_is_transposed];
  if (context) return check(api.InvokeOp(context, gemm.kernel.get(), inputs, 2, &output, 1));
  std::call_once(gemm.is_open, [&] { gemm.open(product.type, product.right_is_transposed); });
  const char* const names[] = {"a", "b", "y"};
  check(api.Run(gemm.session.get(), nullptr, names, inputs, 2, names + 2, 1, &output));
}

}  // namespace segops::ort
