// The part of onnxruntime's C ABI that we use, at API version 24.
//
// Its headers are in no wheel, and the ABI is append-only, so we declare it as a language binding would:
// by position in the function table. tests/runtime/abi_check.cc compares all of it with the real headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace segops::abi {

inline constexpr uint32_t kApiVersion = 24;

// Types that only onnxruntime looks into. Its own names for them start with "Ort".
#define SEGOPS_OPAQUE_TYPES(X) \
  X(Api)                       \
  X(CustomOpDomain)            \
  X(Env)                       \
  X(KernelContext)             \
  X(KernelInfo)                \
  X(KeyValuePairs)             \
  X(MemoryInfo)                \
  X(Op)                        \
  X(OpAttr)                    \
  X(RunOptions)                \
  X(Session)                   \
  X(SessionOptions)            \
  X(ShapeInferContext)         \
  X(Status)                    \
  X(Value)

#define SEGOPS_DECLARE(name) struct name;
SEGOPS_OPAQUE_TYPES(SEGOPS_DECLARE)
#undef SEGOPS_DECLARE

enum class ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum class ElementType : int { kUndefined = 0, kString = 8 };  // Numbered as DType.
enum class Arity : int { kRequired = 0, kOptional = 1, kVariadic = 2 };
enum class MemoryType : int { kHostInput = -2, kHostOutput = -1, kDefault = 0 };
enum class OpAttrType : int { kInt = 1, kFloat = 3 };
enum class LoggingLevel : int { kWarning = 2 };
enum class AllocatorType : int { kDevice = 0, kArena = 1 };

struct ApiBase {
  const Api* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

struct Allocator {
  uint32_t version;
  void* (*Alloc)(Allocator*, size_t bytes);
  void (*Free)(Allocator*, void*);
  const MemoryInfo* (*Info)(const Allocator*);
  void* (*Reserve)(Allocator*, size_t bytes);
  void* unused[2];
};

struct CustomOp {
  uint32_t version;
  void* (*CreateKernel)(const CustomOp*, const Api*, const KernelInfo*);
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  ElementType (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  ElementType (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void (*KernelCompute)(void* kernel, KernelContext*);
  void (*KernelDestroy)(void* kernel);
  Arity (*GetInputCharacteristic)(const CustomOp*, size_t);
  Arity (*GetOutputCharacteristic)(const CustomOp*, size_t);
  MemoryType (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status* (*CreateKernelV2)(const CustomOp*, const Api*, const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, KernelContext*);
  Status* (*InferOutputShapeFn)(const CustomOp*, ShapeInferContext*);
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
  void* unused[4];
};

// X(position in OrtApi, name, result, parameters...)
#define SEGOPS_API_FUNCTIONS(X)                                                                             \
  X(0, CreateStatus, Status*, ErrorCode, const char*)                                                       \
  X(2, GetErrorMessage, const char*, const Status*)                                                         \
  X(3, CreateEnv, Status*, LoggingLevel, const char*, Env**)                                                \
  X(8, CreateSessionFromArray, Status*, const Env*, const void*, size_t, const SessionOptions*, Session**)  \
  X(9, Run, Status*, Session*, const RunOptions*, const char* const*, const Value* const*, size_t,          \
    const char* const*, size_t, Value**)                                                                    \
  X(10, CreateSessionOptions, Status*, SessionOptions**)                                                    \
  X(17, DisableMemPattern, Status*, SessionOptions*)                                                        \
  X(24, SetIntraOpNumThreads, Status*, SessionOptions*, int)                                                \
  X(26, CreateCustomOpDomain, Status*, const char*, CustomOpDomain**)                                       \
  X(27, CustomOpDomain_Add, Status*, CustomOpDomain*, const CustomOp*)                                      \
  X(28, AddCustomOpDomain, Status*, SessionOptions*, CustomOpDomain*)                                       \
  X(49, CreateTensorWithDataAsOrtValue, Status*, const MemoryInfo*, void*, size_t, const int64_t*, size_t,  \
    ElementType, Value**)                                                                                   \
  X(51, GetTensorMutableData, Status*, Value*, void**)                                                      \
  X(69, CreateCpuMemoryInfo, Status*, AllocatorType, MemoryType, MemoryInfo**)                              \
  X(85, KernelInfoGetAttribute_float, Status*, const KernelInfo*, const char*, float*)                      \
  X(86, KernelInfoGetAttribute_int64, Status*, const KernelInfo*, const char*, int64_t*)                    \
  X(87, KernelInfoGetAttribute_string, Status*, const KernelInfo*, const char*, char*, size_t*)             \
  X(90, KernelContext_GetInput, Status*, const KernelContext*, size_t, const Value**)                       \
  X(91, KernelContext_GetOutput, Status*, KernelContext*, size_t, const int64_t*, size_t, Value**)          \
  X(92, ReleaseEnv, void, Env*)                                                                             \
  X(93, ReleaseStatus, void, Status*)                                                                       \
  X(95, ReleaseSession, void, Session*)                                                                     \
  X(96, ReleaseValue, void, Value*)                                                                         \
  X(100, ReleaseSessionOptions, void, SessionOptions*)                                                      \
  X(130, AddSessionConfigEntry, Status*, SessionOptions*, const char*, const char*)                         \
  X(132, ReleaseAllocator, void, Allocator*)                                                                \
  X(162, KernelInfoGetAttributeArray_float, Status*, const KernelInfo*, const char*, float*, size_t*)       \
  X(163, KernelInfoGetAttributeArray_int64, Status*, const KernelInfo*, const char*, int64_t*, size_t*)     \
  X(211, CreateOpAttr, Status*, const char*, const void*, int, OpAttrType, OpAttr**)                        \
  X(212, ReleaseOpAttr, void, OpAttr*)                                                                      \
  X(213, CreateOp, Status*, const KernelInfo*, const char*, const char*, int, const char**,                 \
    const ElementType*, int, const OpAttr* const*, int, int, int, Op**)                                     \
  X(214, InvokeOp, Status*, const KernelContext*, const Op*, const Value* const*, int, Value* const*, int)  \
  X(215, ReleaseOp, void, Op*)                                                                              \
  X(230, KernelInfo_GetInputCount, Status*, const KernelInfo*, size_t*)                                     \
  X(231, KernelInfo_GetOutputCount, Status*, const KernelInfo*, size_t*)                                    \
  X(233, KernelInfo_GetOutputName, Status*, const KernelInfo*, size_t, char*, size_t*)                      \
  X(237, HasSessionConfigEntry, Status*, const SessionOptions*, const char*, int*)                          \
  X(238, GetSessionConfigEntry, Status*, const SessionOptions*, const char*, char*, size_t*)                \
  X(244, KernelInfo_GetNodeName, Status*, const KernelInfo*, char*, size_t*)                                \
  X(249, KernelInfoGetConstantInput_tensor, Status*, const KernelInfo*, size_t, int*, const Value**)        \
  X(253, KernelContext_GetAllocator, Status*, const KernelContext*, const MemoryInfo*, Allocator**)         \
  X(274, KernelContext_ParallelFor, Status*, const KernelContext*, void (*)(void*, size_t), size_t, size_t, \
    void*)                                                                                                  \
  X(297, GetKeyValue, const char*, const KeyValuePairs*, const char*)                                       \
  X(300, ReleaseKeyValuePairs, void, KeyValuePairs*)                                                        \
  X(318, GetTensorSizeInBytes, Status*, const Value*, size_t*)                                              \
  X(378, GetTensorData, Status*, const Value*, const void**)                                                \
  X(391, KernelInfo_GetConfigEntries, Status*, const KernelInfo*, KeyValuePairs**)                          \
  X(414, GetTensorElementTypeAndShapeDataReference, Status*, const Value*, ElementType*, const int64_t**,   \
    size_t*)

}  // namespace segops::abi
