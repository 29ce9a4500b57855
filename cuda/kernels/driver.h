// What only the driver's API can tell or do. The emulator has stand-ins.
#pragma once

namespace segops::cuda {

// Null if the thread has none.
void* current_context();
void set_current_context(void* context);

// The newest CUDA that the driver runs, such as 12080, or 0 without a driver. This does not start it.
int driver_version();

// Whether the kernels can share memory and streams with the CUDA libraries of onnxruntime-gpu.
bool can_join_cuda_provider();

}  // namespace segops::cuda
