// The custom-op domain, with the kernels of every device that this build has.
#pragma once

#include "ort/api.h"

// exports.map lists the same functions.
#define SEGOPS_EXPORT extern "C" __attribute__((visibility("default")))

namespace segops::ort {

// A session can hold only one library per domain, so all devices share this one. It is never released.
// Without kernels for CUDAExecutionProvider, a session on that provider runs our nodes on the CPU.
CustomOpDomain* domain(bool allow_cuda_provider = true);

// Defined only in builds with CUDA.
void add_cuda_ops(CustomOpDomain* domain, bool allow_cuda_provider);

}  // namespace segops::ort
