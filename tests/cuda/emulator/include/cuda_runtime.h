// A simulated CUDA device, for tests: as much of the runtime and the language as our kernels use.
//
// Each thread of a block is a fiber, run until it waits or ends, in ascending order, or in descending order
// with SEGOPS_EMULATOR_ORDER=reverse. A missing barrier then gives wrong results in one of the two. Device
// memory is inaccessible outside kernels and copies, starts as garbage, and under ASan has red zones. A
// stream does its work only when it is waited for. docs/cuda.md lists the other settings.
//
// Constants have CUDA's values, since onnxruntime-gpu reaches these functions too: see stand_ins.cc.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __grid_constant__
#define CUDART_VERSION 13000

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorIllegalState = 401,
  cudaErrorNotSupported = 801,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureInvalidated = 901
};
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated
};
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed
};
enum { cudaMemAllocationTypePinned = 1, cudaMemLocationTypeDevice = 1, cudaStreamNonBlocking = 1 };
enum {
  cudaMemPoolAttrReleaseThreshold = 4,
  cudaMemPoolAttrUsedMemCurrent = 7,
  cudaDevAttrMultiProcessorCount = 16
};
enum { cudaHostAllocPortable = 1, cudaHostAllocMapped = 2 };
using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = struct EmulatedGraph*;
using cudaGraphExec_t = struct EmulatedGraph*;
using cudaMemPool_t = struct EmulatedPool*;

struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};

// devices.cc
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int* value, int attribute, int device);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t error);

// memory.cc
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaMalloc(void** block, size_t bytes);
cudaError_t cudaFree(void* block);
cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* block);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, int attribute, void* value);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void* value);
cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream);

// streams.cc
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return cudaGraphDestroy(executable); }
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

namespace emulator {

struct Coordinate {
  unsigned x;
};

void launch(unsigned blocks, unsigned threads, cudaStream_t stream, std::function<void()> kernel);
// Each lane of a warp gives `bits`, and gets those of lane `from`.
uint64_t exchange(uint64_t bits, unsigned from);

template <class T>
T shuffle(T value, unsigned from) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = exchange(bits, from);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulator

extern emulator::Coordinate threadIdx, blockIdx, gridDim;

int __syncthreads_or(int predicate);
inline void __syncthreads() { __syncthreads_or(0); }
inline void __threadfence() {}
// Blocks run one after the other, so one that waited for another would wait for ever.
[[noreturn]] void __nanosleep(unsigned);

template <class T>
T __shfl_xor_sync(unsigned, T value, int lane_mask) {
  return emulator::shuffle(value, threadIdx.x % 32 ^ lane_mask);
}

template <class T>
T __shfl_sync(unsigned, T value, int lane, int width) {
  return emulator::shuffle(value, threadIdx.x % 32 / width * width + lane % width);
}

inline void atomicMax(unsigned long long* target, unsigned long long value) {
  if (value > *target) *target = value;
}
inline void atomicMin(long long* target, long long value) {
  if (value < *target) *target = value;
}
template <class T>
T atomicAdd(T* target, T value) {
  return (*target += value) - value;
}
inline unsigned atomicOr(unsigned* target, unsigned value) { return std::exchange(*target, *target | value); }

inline int __clz(int value) { return value ? __builtin_clz(value) : 32; }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
