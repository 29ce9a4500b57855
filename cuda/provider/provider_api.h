// onnxruntime's functions for devices and providers, by name.
#pragma once

#include "ort/api.h"
#include "provider/abi.h"

namespace segops::ort {

inline constexpr char kProviderName[] = "SegopsCudaExecutionProvider";
inline constexpr char kMemoryName[] = "SegopsCuda";
inline constexpr uint32_t kNvidia = 0x10de;

struct ProviderFunctions {
#define SEGOPS_DECLARE(position, name, Result, ...) Result (*name)(__VA_ARGS__);
  SEGOPS_DEVICE_API_FUNCTIONS(SEGOPS_DECLARE)
  SEGOPS_PROVIDER_API_FUNCTIONS(SEGOPS_DECLARE)
#undef SEGOPS_DECLARE
};

// Call it once `connect` has succeeded.
inline const ProviderFunctions& provider_api() {
  static const ProviderFunctions functions = [] {
    ProviderFunctions found;
    const void* table = api.table;
#define SEGOPS_LOOK_UP(position, name, ...) look_up(table, position, found.name);
    SEGOPS_DEVICE_API_FUNCTIONS(SEGOPS_LOOK_UP)
    table = found.GetEpApi();
    SEGOPS_PROVIDER_API_FUNCTIONS(SEGOPS_LOOK_UP)
#undef SEGOPS_LOOK_UP
    return found;
  }();
  return functions;
}

// onnxruntime would construct strings in device memory, and crash.
inline bool is_string_tensor(const TypeInfo* type) {
  const TensorTypeAndShapeInfo* tensor = nullptr;
  ElementType element = ElementType::kUndefined;
  if (type) check(provider_api().CastTypeInfoToTensorInfo(type, &tensor));
  if (tensor) check(provider_api().GetTensorElementType(tensor, &element));
  return element == ElementType::kString;
}

// Pinned memory is the host's, though onnxruntime lists it under a GPU.
inline bool is_host(const MemoryDevice* memory) {
  return provider_api().MemoryDevice_GetDeviceType(memory) == DeviceType::kCpu ||
         provider_api().MemoryDevice_GetMemoryType(memory) == DeviceMemoryType::kHostAccessible;
}

inline bool is_gpu(const MemoryDevice* memory) {
  return !is_host(memory) && provider_api().MemoryDevice_GetDeviceType(memory) == DeviceType::kGpu &&
         provider_api().MemoryDevice_GetVendorId(memory) == kNvidia;
}

// The number of the GPU that holds a tensor, or -1.
inline int gpu_of(const Value* value) {
  const MemoryDevice* memory = provider_api().Value_GetMemoryDevice(value);
  return memory && is_gpu(memory) ? static_cast<int>(provider_api().MemoryDevice_GetDeviceId(memory)) : -1;
}

}  // namespace segops::ort
