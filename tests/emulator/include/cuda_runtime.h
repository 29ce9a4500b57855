// A simulated CUDA device, for tests: as much of the runtime and the language as our kernels use.
//
// Each thread of a block is a fiber, run until it waits or ends, in ascending order, or in descending order
// with SEGOPS_EMULATOR_ORDER=reverse. A missing barrier then gives wrong results in one of the two. Device
// memory is inaccessible outside kernels and copies, starts as garbage, and under ASan has red zones.
//
// SEGOPS_EMULATOR_FREE_BYTES caps the memory in use. Starting the device SEGOPS_EMULATOR_BUSY_DEVICE is a
// fault.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorMemoryAllocation = 2,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone };
enum { cudaMemAllocationTypePinned, cudaMemLocationTypeDevice, cudaMemPoolAttrReleaseThreshold };
using cudaStream_t = struct EmulatedStream*;
using cudaMemPool_t = const int*;

struct cudaDeviceProp {
  int multiProcessorCount;
  size_t totalGlobalMem;
};
struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool, cudaStream_t);
cudaError_t cudaFreeAsync(void* block, cudaStream_t);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t);
cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t);

// Work is done by the time that it has been enqueued.
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus*) { return cudaSuccess; }
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, int, void*) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "the emulator has no such device"; }

namespace emulator {

struct Coordinate {
  unsigned x;
};

// Null until the thread selects a device, or uses device 0 by default.
extern thread_local int* current_device;

[[noreturn]] void fault(const char* what);

// Runs `work` alone, with device memory accessible.
void on_device(const std::function<void()>& work);

void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel);
uint64_t exchange(uint64_t bits, int lane_mask);

}  // namespace emulator

extern emulator::Coordinate threadIdx, blockIdx, gridDim;

void __syncthreads();

template <class T>
T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = emulator::exchange(bits, lane_mask);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

inline void atomicMax(unsigned long long* target, unsigned long long value) {
  if (value > *target) *target = value;
}

inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
