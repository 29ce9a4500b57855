// The part of onnxruntime's execution-provider ABI that we use. See native/ort/abi.h.
#pragma once

#include "ort/abi.h"

namespace segops::abi {

// clang-format off
#define SEGOPS_PROVIDER_OPAQUE_TYPES(X) \
  X(EpApi) X(EpDevice) X(EpGraphSupportInfo) X(Graph) X(HardwareDevice) X(KernelDef) \
  X(KernelDefBuilder) X(KernelRegistry) X(Logger) X(MemoryDevice) X(SyncStream) \
  X(TensorTypeAndShapeInfo) X(TypeInfo) X(ValueInfo)
// clang-format on

#define SEGOPS_DECLARE(name) struct name;
SEGOPS_PROVIDER_OPAQUE_TYPES(SEGOPS_DECLARE)
#undef SEGOPS_DECLARE

struct GraphNode;  // OrtNode

enum class DeviceType : int { kCpu = 0, kGpu = 1 };
enum class HardwareType : int { kGpu = 1 };
enum class DeviceMemoryType : int { kDefault = 0, kHostAccessible = 5 };

// In these structs, the entries that we leave null are plain pointers.

struct KernelImpl {
  uint32_t ort_version_supported;
  uint32_t flags;
  Status* (*Compute)(KernelImpl*, KernelContext*);
  void (*Release)(KernelImpl*);
  void* unused[2];
};

struct DataTransferImpl {
  uint32_t ort_version_supported;
  void (*Release)(DataTransferImpl*);
  bool (*CanCopy)(const DataTransferImpl*, const MemoryDevice* from, const MemoryDevice* to);
  Status* (*CopyTensors)(DataTransferImpl*, const Value** from, Value** to, SyncStream**, size_t count);
};

struct Ep {
  uint32_t ort_version_supported;
  const char* (*GetName)(const Ep*);
  Status* (*GetCapability)(Ep*, const Graph*, EpGraphSupportInfo*);
  void* unused_a[5];
  Status* (*OnRunStart)(Ep*, const RunOptions*);
  Status* (*OnRunEnd)(Ep*, const RunOptions*, bool sync_stream);
  void* unused_b[3];
  Status* (*GetKernelRegistry)(Ep*, const KernelRegistry**);
  void* unused_c[1];
};

// What OrtEp has gained since the headers that tests/runtime/test_abi.py reads. Tests of the provider's waits
// and graphs pin these positions. onnxruntime reads an entry only if `ort_version_supported` is high enough.
struct Ep26 : Ep {
  static constexpr uint32_t kVersion = 26;

  Status* (*Sync)(Ep*);
  void* unused_d[1];
  bool (*IsGraphCaptureEnabled)(const Ep*);
  bool (*IsGraphCaptured)(const Ep*, int graph);
  Status* (*ReplayGraph)(Ep*, int graph);
  void* unused_e[2];
};

struct EpFactory {
  uint32_t ort_version_supported;
  const char* (*GetName)(const EpFactory*);
  const char* (*GetVendor)(const EpFactory*);
  Status* (*GetSupportedDevices)(EpFactory*, const HardwareDevice* const*, size_t, EpDevice**, size_t most,
                                 size_t* count);
  Status* (*CreateEp)(EpFactory*, const HardwareDevice* const*, const KeyValuePairs* const* metadata,
                      size_t count, const SessionOptions*, const Logger*, Ep**);
  void (*ReleaseEp)(EpFactory*, Ep*);
  uint32_t (*GetVendorId)(const EpFactory*);
  const char* (*GetVersion)(const EpFactory*);
  void* unused_a[1];
  Status* (*CreateAllocator)(EpFactory*, const MemoryInfo*, const KeyValuePairs*, Allocator**);
  void (*ReleaseAllocator)(EpFactory*, Allocator*);
  Status* (*CreateDataTransfer)(EpFactory*, DataTransferImpl**);
  bool (*IsStreamAware)(const EpFactory*);
  void* unused_b[3];
  Status* (*GetNumCustomOpDomains)(EpFactory*, size_t*);
  Status* (*GetCustomOpDomains)(EpFactory*, CustomOpDomain**, size_t);
};

// More of OrtApi.
#define SEGOPS_DEVICE_API_FUNCTIONS(X)                                                                       \
  X(55, CastTypeInfoToTensorInfo, Status*, const TypeInfo*, const TensorTypeAndShapeInfo**)                  \
  X(60, GetTensorElementType, Status*, const TensorTypeAndShapeInfo*, ElementType*)                          \
  X(71, MemoryInfoGetName, Status*, const MemoryInfo*, const char**)                                         \
  X(72, MemoryInfoGetId, Status*, const MemoryInfo*, int*)                                                   \
  X(98, ReleaseTypeInfo, void, TypeInfo*)                                                                    \
  X(193, KernelContext_GetGPUComputeStream, Status*, const KernelContext*, void**)                           \
  X(234, KernelInfo_GetInputTypeInfo, Status*, const KernelInfo*, size_t, TypeInfo**)                        \
  X(278, KernelInfoGetAllocator, Status*, const KernelInfo*, MemoryType, Allocator**)                        \
  X(290, GetValueInfoTypeInfo, Status*, const ValueInfo*, const TypeInfo**)                                  \
  X(295, CreateKeyValuePairs, void, KeyValuePairs**)                                                         \
  X(296, AddKeyValuePair, void, KeyValuePairs*, const char*, const char*)                                    \
  X(317, GetEpApi, const EpApi*, void)                                                                       \
  X(320, CreateMemoryInfo_V2, Status*, const char*, DeviceType, uint32_t, int32_t, DeviceMemoryType, size_t, \
    AllocatorType, MemoryInfo**)                                                                             \
  X(344, Graph_GetNumNodes, Status*, const Graph*, size_t*)                                                  \
  X(345, Graph_GetNodes, Status*, const Graph*, const GraphNode**, size_t)                                   \
  X(351, Node_GetDomain, Status*, const GraphNode*, const char**)                                            \
  X(353, Node_GetNumInputs, Status*, const GraphNode*, size_t*)                                              \
  X(354, Node_GetInputs, Status*, const GraphNode*, const ValueInfo**, size_t)                               \
  X(373, GetRunConfigEntry, const char*, const RunOptions*, const char*)

// Of OrtEpApi.
#define SEGOPS_PROVIDER_API_FUNCTIONS(X)                                                                    \
  X(0, CreateEpDevice, Status*, EpFactory*, const HardwareDevice*, const KeyValuePairs*,                    \
    const KeyValuePairs*, EpDevice**)                                                                       \
  X(3, EpGraphSupportInfo_AddSingleNode, Status*, EpGraphSupportInfo*, const GraphNode*)                    \
  X(5, EpDevice_AddAllocatorInfo, Status*, EpDevice*, const MemoryInfo*)                                    \
  X(7, Value_GetMemoryDevice, const MemoryDevice*, const Value*)                                            \
  X(9, MemoryDevice_GetDeviceType, DeviceType, const MemoryDevice*)                                         \
  X(10, MemoryDevice_GetMemoryType, DeviceMemoryType, const MemoryDevice*)                                  \
  X(11, MemoryDevice_GetVendorId, uint32_t, const MemoryDevice*)                                            \
  X(12, MemoryDevice_GetDeviceId, uint32_t, const MemoryDevice*)                                            \
  X(16, CreateHardwareDevice, Status*, HardwareType, uint32_t, uint32_t, const char*, const KeyValuePairs*, \
    HardwareDevice**)                                                                                       \
  X(18, CreateKernelRegistry, Status*, KernelRegistry**)                                                    \
  X(20, KernelRegistry_AddKernel, Status*, KernelRegistry*, const KernelDef*,                               \
    Status* (*)(void*, const KernelInfo*, KernelImpl**), void*)                                             \
  X(21, CreateKernelDefBuilder, Status*, KernelDefBuilder**)                                                \
  X(22, ReleaseKernelDefBuilder, void, KernelDefBuilder*)                                                   \
  X(23, KernelDefBuilder_SetOperatorType, Status*, KernelDefBuilder*, const char*)                          \
  X(24, KernelDefBuilder_SetDomain, Status*, KernelDefBuilder*, const char*)                                \
  X(25, KernelDefBuilder_SetSinceVersion, Status*, KernelDefBuilder*, int, int)                             \
  X(26, KernelDefBuilder_SetExecutionProvider, Status*, KernelDefBuilder*, const char*)                     \
  X(27, KernelDefBuilder_SetInputMemType, Status*, KernelDefBuilder*, size_t, MemoryType)                   \
  X(28, KernelDefBuilder_SetOutputMemType, Status*, KernelDefBuilder*, size_t, MemoryType)                  \
  X(32, KernelDefBuilder_Build, Status*, KernelDefBuilder*, KernelDef**)                                    \
  X(33, ReleaseKernelDef, void, KernelDef*)

}  // namespace segops::abi
