// Our provider's allocators, and its copies between host and device. They work on the default stream, except
// while a graph is being captured.
#pragma once

#include "provider/provider_api.h"

namespace segops::ort {

void wait_for_default_stream(int device);
// The host is GPU -1.
void enqueue_copy(void* to, int to_gpu, const void* from, int from_gpu, size_t bytes);

// These live as long as the process.
const MemoryInfo* gpu_memory_info(int device);
Allocator* gpu_allocator(int device);
DataTransferImpl* data_transfer();

// MemcpyFromHost and MemcpyToHost. Without them, onnxruntime silently hands kernels host pointers.
const KernelRegistry* copy_kernels();

}  // namespace segops::ort
