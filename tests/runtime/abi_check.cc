// Compiles only if native/ort/abi.h agrees with onnxruntime's own headers: every position, signature,
// enumerator and struct layout.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "core/dtype.h"
#include "cuda/provider/abi.h"
#include "ort/abi.h"

namespace {

using namespace segops::abi;
using segops::DType;

// Respells one of our types with onnxruntime's names.
template <class T>
struct Spelling {
  using type = T;
};
template <class T>
using Theirs = typename Spelling<T>::type;
template <class T>
struct Spelling<T*> {
  using type = Theirs<T>*;
};
template <class T>
struct Spelling<const T> {
  using type = const Theirs<T>;
};
template <class Result, class... Parameters>
struct Spelling<Result(Parameters...)> {
  using type = Theirs<Result>(Theirs<Parameters>...);
};

#define SAME_TYPE(ours, theirs) \
  template <>                   \
  struct Spelling<ours> {       \
    using type = theirs;        \
  };
#define SAME_NAME(name) SAME_TYPE(name, Ort##name)
SEGOPS_OPAQUE_TYPES(SAME_NAME)
SEGOPS_PROVIDER_OPAQUE_TYPES(SAME_NAME)
SAME_NAME(DataTransferImpl)
SAME_NAME(DeviceMemoryType)
SAME_NAME(Ep)
SAME_NAME(EpFactory)
SAME_NAME(KernelImpl)
SAME_TYPE(DeviceType, OrtMemoryInfoDeviceType)
SAME_TYPE(GraphNode, OrtNode)
SAME_TYPE(HardwareType, OrtHardwareDeviceType)
SAME_NAME(Allocator)
SAME_NAME(AllocatorType)
SAME_NAME(CustomOp)
SAME_NAME(ErrorCode)
SAME_NAME(LoggingLevel)
SAME_NAME(OpAttrType)
SAME_TYPE(Arity, OrtCustomOpInputOutputCharacteristic)
SAME_TYPE(ElementType, ONNXTensorElementDataType)
SAME_TYPE(MemoryType, OrtMemType)

template <class T>
struct WithoutNoexcept {
  using type = T;
};
template <class Result, class... Parameters>
struct WithoutNoexcept<Result (*)(Parameters...) noexcept> {
  using type = Result (*)(Parameters...);
};
template <class Ours, class Their>
constexpr bool kAgree = std::is_same_v<Theirs<Ours>, typename WithoutNoexcept<Their>::type>;

#define CHECK_FUNCTION(Table, position, name, Result, ...)               \
  static_assert(offsetof(Table, name) == position * sizeof(void (*)())); \
  static_assert(kAgree<Result (*)(__VA_ARGS__), decltype(Table::name)>);
#define CHECK_API(...) CHECK_FUNCTION(OrtApi, __VA_ARGS__)
#define CHECK_PROVIDER_API(...) CHECK_FUNCTION(OrtEpApi, __VA_ARGS__)
SEGOPS_API_FUNCTIONS(CHECK_API)
SEGOPS_DEVICE_API_FUNCTIONS(CHECK_API)
SEGOPS_PROVIDER_API_FUNCTIONS(CHECK_PROVIDER_API)

#define CHECK_FIELD(Struct, name)                                       \
  static_assert(offsetof(Struct, name) == offsetof(Ort##Struct, name)); \
  static_assert(kAgree<decltype(Struct::name), decltype(Ort##Struct::name)>)
#define CHECK_SIZE(Struct) static_assert(sizeof(Struct) == sizeof(Ort##Struct))
#define CHECK_VALUE(ours, theirs) \
  static_assert(static_cast<int>(ours) == theirs && sizeof(ours) == sizeof(theirs))

static_assert(kApiVersion == ORT_API_VERSION);
CHECK_VALUE(LoggingLevel::kWarning, ORT_LOGGING_LEVEL_WARNING);
CHECK_VALUE(OpAttrType::kInt, ORT_OP_ATTR_INT);
CHECK_VALUE(OpAttrType::kFloat, ORT_OP_ATTR_FLOAT);

CHECK_SIZE(ApiBase);
CHECK_FIELD(ApiBase, GetApi);
CHECK_FIELD(ApiBase, GetVersionString);

CHECK_SIZE(Allocator);
CHECK_FIELD(Allocator, version);
CHECK_FIELD(Allocator, Alloc);
CHECK_FIELD(Allocator, Free);
CHECK_FIELD(Allocator, Info);
CHECK_FIELD(Allocator, Reserve);

CHECK_SIZE(CustomOp);
CHECK_FIELD(CustomOp, version);
CHECK_FIELD(CustomOp, CreateKernel);
CHECK_FIELD(CustomOp, GetName);
CHECK_FIELD(CustomOp, GetExecutionProviderType);
CHECK_FIELD(CustomOp, GetInputType);
CHECK_FIELD(CustomOp, GetInputTypeCount);
CHECK_FIELD(CustomOp, GetOutputType);
CHECK_FIELD(CustomOp, GetOutputTypeCount);
CHECK_FIELD(CustomOp, KernelCompute);
CHECK_FIELD(CustomOp, KernelDestroy);
CHECK_FIELD(CustomOp, GetInputCharacteristic);
CHECK_FIELD(CustomOp, GetOutputCharacteristic);
CHECK_FIELD(CustomOp, GetInputMemoryType);
CHECK_FIELD(CustomOp, GetVariadicInputMinArity);
CHECK_FIELD(CustomOp, GetVariadicInputHomogeneity);
CHECK_FIELD(CustomOp, GetVariadicOutputMinArity);
CHECK_FIELD(CustomOp, GetVariadicOutputHomogeneity);
CHECK_FIELD(CustomOp, CreateKernelV2);
CHECK_FIELD(CustomOp, KernelComputeV2);
CHECK_FIELD(CustomOp, InferOutputShapeFn);
CHECK_FIELD(CustomOp, GetStartVersion);
CHECK_FIELD(CustomOp, GetEndVersion);

CHECK_SIZE(KernelImpl);
CHECK_FIELD(KernelImpl, ort_version_supported);
CHECK_FIELD(KernelImpl, flags);
CHECK_FIELD(KernelImpl, Compute);
CHECK_FIELD(KernelImpl, Release);

CHECK_SIZE(DataTransferImpl);
CHECK_FIELD(DataTransferImpl, ort_version_supported);
CHECK_FIELD(DataTransferImpl, Release);
CHECK_FIELD(DataTransferImpl, CanCopy);
CHECK_FIELD(DataTransferImpl, CopyTensors);

CHECK_SIZE(Ep);
CHECK_FIELD(Ep, ort_version_supported);
CHECK_FIELD(Ep, GetName);
CHECK_FIELD(Ep, GetCapability);
CHECK_FIELD(Ep, OnRunStart);
CHECK_FIELD(Ep, OnRunEnd);
CHECK_FIELD(Ep, GetKernelRegistry);

CHECK_SIZE(EpFactory);
CHECK_FIELD(EpFactory, ort_version_supported);
CHECK_FIELD(EpFactory, GetName);
CHECK_FIELD(EpFactory, GetVendor);
CHECK_FIELD(EpFactory, GetSupportedDevices);
CHECK_FIELD(EpFactory, CreateEp);
CHECK_FIELD(EpFactory, ReleaseEp);
CHECK_FIELD(EpFactory, GetVendorId);
CHECK_FIELD(EpFactory, GetVersion);
CHECK_FIELD(EpFactory, CreateAllocator);
CHECK_FIELD(EpFactory, ReleaseAllocator);
CHECK_FIELD(EpFactory, CreateDataTransfer);
CHECK_FIELD(EpFactory, IsStreamAware);
CHECK_FIELD(EpFactory, GetNumCustomOpDomains);
CHECK_FIELD(EpFactory, GetCustomOpDomains);

CHECK_VALUE(DeviceType::kCpu, OrtMemoryInfoDeviceType_CPU);
CHECK_VALUE(DeviceType::kGpu, OrtMemoryInfoDeviceType_GPU);
CHECK_VALUE(HardwareType::kGpu, OrtHardwareDeviceType_GPU);
CHECK_VALUE(DeviceMemoryType::kDefault, OrtDeviceMemoryType_DEFAULT);
CHECK_VALUE(DeviceMemoryType::kHostAccessible, OrtDeviceMemoryType_HOST_ACCESSIBLE);
CHECK_VALUE(MemoryType::kHostOutput, OrtMemTypeCPUOutput);
CHECK_VALUE(ErrorCode::kFail, ORT_FAIL);
CHECK_VALUE(ErrorCode::kInvalidArgument, ORT_INVALID_ARGUMENT);
CHECK_VALUE(Arity::kRequired, INPUT_OUTPUT_REQUIRED);
CHECK_VALUE(Arity::kOptional, INPUT_OUTPUT_OPTIONAL);
CHECK_VALUE(Arity::kVariadic, INPUT_OUTPUT_VARIADIC);
CHECK_VALUE(MemoryType::kHostInput, OrtMemTypeCPUInput);
CHECK_VALUE(MemoryType::kDefault, OrtMemTypeDefault);
CHECK_VALUE(AllocatorType::kDevice, OrtDeviceAllocator);
CHECK_VALUE(AllocatorType::kArena, OrtArenaAllocator);
CHECK_VALUE(ElementType::kUndefined, ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
CHECK_VALUE(ElementType::kString, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
CHECK_VALUE(DType::kFloat32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
CHECK_VALUE(DType::kFloat64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE);
CHECK_VALUE(DType::kFloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16);
CHECK_VALUE(DType::kBfloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16);
CHECK_VALUE(DType::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8);
CHECK_VALUE(DType::kInt16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16);
CHECK_VALUE(DType::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
CHECK_VALUE(DType::kInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);
CHECK_VALUE(DType::kUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
CHECK_VALUE(DType::kUint16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16);
CHECK_VALUE(DType::kUint32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32);
CHECK_VALUE(DType::kUint64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64);
CHECK_VALUE(DType::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL);

}  // namespace
