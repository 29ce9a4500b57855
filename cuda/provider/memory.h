// Our provider's allocators, and its copies between host and device. All work is on the default stream.
#pragma once

#include "provider/provider_api.h"

namespace segops::ort {

// These live as long as the process.
const MemoryInfo* gpu_memory_info(int device);
Allocator* gpu_allocator(int device);
DataTransferImpl* data_transfer();

// MemcpyFromHost and MemcpyToHost. Without them, onnxruntime silently hands kernels host pointers.
const KernelRegistry* copy_kernels();

}  // namespace segops::ort
