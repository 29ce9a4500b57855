// onnxruntime's functions for devices and providers, by name.
#pragma once

#include "ort/api.h"
#include "provider/abi.h"

namespace segops::ort {

inline constexpr char kProviderName[] = "SegopsCudaExecutionProvider";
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

inline bool is_gpu(const MemoryDevice* memory) {
  return provider_api().MemoryDevice_GetDeviceType(memory) == DeviceType::kGpu &&
         provider_api().MemoryDevice_GetVendorId(memory) == kNvidia;
}

// The number of the GPU that holds a tensor, or -1.
inline int gpu_of(const Value* value) {
  const MemoryDevice* memory = provider_api().Value_GetMemoryDevice(value);
  return is_gpu(memory) ? static_cast<int>(provider_api().MemoryDevice_GetDeviceId(memory)) : -1;
}

}  // namespace segops::ort
