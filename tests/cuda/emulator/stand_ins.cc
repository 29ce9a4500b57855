// The CUDA runtime's functions as onnxruntime-gpu calls them, on the emulator. tools/stand_ins.py makes
// libraries that lead here. What is not here succeeds and does nothing, except for launches, which fail.
#include <utility>

#include "emulator.h"

using namespace emulator;

#define STAND_IN(name) extern "C" __attribute__((visibility("default"))) auto SegopsStandIn_##name

namespace {

// A cudaDeviceProp is mostly left as zeros. These fields lie at the same offsets in CUDA 12 and 13.
cudaError_t describe_device(void* properties) {
  struct {
    char name[256] = "Emulated", identifiers[28] = {};
    size_t memory = 0, shared_memory = 48 << 10;
    int registers = 65536, warp = 32;
    size_t pitch = INT32_MAX;
    int threads = 1024, block[3] = {1024, 1024, 64}, grid[3] = {INT32_MAX, 65535, 65535};
  } start;
  struct {
    size_t constant_memory = 65536;
    int major = 8, minor = 0;
  } next;
  size_t free = 0;
  cudaMemGetInfo(&free, &start.memory);
  static_assert(sizeof(start) == 352);
  std::memset(properties, 0, 1000);
  std::memcpy(properties, &start, sizeof(start));
  std::memcpy(static_cast<char*>(properties) + sizeof(start), &next, sizeof(next));
  return cudaSuccess;
}

// Our library's runtime is another one, whose last error these failures do not set.
cudaError_t apart(cudaError_t result) { return cudaGetLastError(), result; }

cudaError_t finished(cudaError_t result) { return result == cudaSuccess ? wait_for(nullptr) : result; }

}  // namespace

// onnxruntime brings a runtime of its own, which may suit a driver that is too old for ours.
STAND_IN(cudaGetDeviceCount)(int* count) {
  return (*count = visible_devices()) ? cudaSuccess : cudaErrorNoDevice;
}
STAND_IN(cudaSetDevice)(int device) { return cudaSetDevice(device); }
STAND_IN(cudaGetDevice)(int* device) { return *device = current_device ? *current_device : 0, cudaSuccess; }
STAND_IN(cudaGetDeviceProperties)(void* properties, int) { return describe_device(properties); }
STAND_IN(cudaGetDeviceProperties_v2)(void* properties, int) { return describe_device(properties); }
STAND_IN(cudaDeviceGetAttribute)(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}
STAND_IN(cudaDriverGetVersion)(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
STAND_IN(cudaRuntimeGetVersion)(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
STAND_IN(cudaGetErrorString)(cudaError_t error) { return cudaGetErrorString(error); }
STAND_IN(cudaGetErrorName)(cudaError_t error) { return cudaGetErrorString(error); }

STAND_IN(cudaMemGetInfo)(size_t* free, size_t* total) { return cudaMemGetInfo(free, total); }
STAND_IN(cudaMalloc)(void** block, size_t bytes) { return apart(cudaMalloc(block, bytes)); }
STAND_IN(cudaFree)(void* block) { return cudaFree(block); }
STAND_IN(cudaMallocHost)(void** block, size_t bytes) { return cudaHostAlloc(block, bytes, 0); }
STAND_IN(cudaHostAlloc)(void** block, size_t bytes, unsigned flags) {
  return cudaHostAlloc(block, bytes, flags);
}
STAND_IN(cudaFreeHost)(void* block) { return cudaFreeHost(block); }
STAND_IN(cudaMemcpyAsync)(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                          cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, kind, stream);
}
STAND_IN(cudaMemcpy)(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return finished(cudaMemcpyAsync(to, from, bytes, kind, nullptr));
}
STAND_IN(cudaMemsetAsync)(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return bytes ? cudaMemsetAsync(to, byte, bytes, stream) : cudaSuccess;
}
STAND_IN(cudaMemset)(void* to, int byte, size_t bytes) {
  return bytes ? cudaMemsetAsync(to, byte, bytes, nullptr) : cudaSuccess;
}

STAND_IN(cudaStreamCreate)(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
STAND_IN(cudaStreamCreateWithFlags)(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithFlags(stream, flags);
}
STAND_IN(cudaStreamDestroy)(cudaStream_t stream) { return cudaStreamDestroy(stream); }
STAND_IN(cudaStreamSynchronize)(cudaStream_t stream) { return apart(wait_for(stream)); }
STAND_IN(cudaDeviceSynchronize)() { return apart(cudaDeviceSynchronize()); }
STAND_IN(cudaEventCreate)(cudaEvent_t* event) { return cudaEventCreate(event); }
STAND_IN(cudaEventCreateWithFlags)(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
STAND_IN(cudaEventDestroy)(cudaEvent_t event) { return cudaEventDestroy(event); }
STAND_IN(cudaEventRecord)(cudaEvent_t event, cudaStream_t stream) { return cudaEventRecord(event, stream); }
STAND_IN(cudaEventSynchronize)(cudaEvent_t event) { return cudaEventSynchronize(event); }
STAND_IN(cudaStreamWaitEvent)(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return cudaStreamWaitEvent(stream, event, flags);
}
STAND_IN(cudaLaunchHostFunc)(cudaStream_t stream, void (*function)(void*), void* data) {
  return enqueue(stream, [=] { function(data); });
}

STAND_IN(cudaStreamIsCapturing)(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamIsCapturing(stream, status);
}
STAND_IN(cudaStreamBeginCapture)(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cudaStreamBeginCapture(stream, mode);
}
STAND_IN(cudaStreamEndCapture)(cudaStream_t stream, cudaGraph_t* graph) {
  return apart(cudaStreamEndCapture(stream, graph));
}
STAND_IN(cudaGraphInstantiate)(cudaGraphExec_t* executable, cudaGraph_t graph) {
  return cudaGraphInstantiateWithFlags(executable, graph, 0);
}
STAND_IN(cudaGraphLaunch)(cudaGraphExec_t executable, cudaStream_t stream) {
  return cudaGraphLaunch(executable, stream);
}
STAND_IN(cudaGraphDestroy)(cudaGraph_t graph) { return cudaGraphDestroy(graph); }
STAND_IN(cudaGraphExecDestroy)(cudaGraphExec_t executable) { return cudaGraphExecDestroy(executable); }

// A test must not pass on the garbage that one of onnxruntime's own kernels would leave here. Its runtime has
// a last error of its own, apart from ours.
namespace {
thread_local bool has_launched = false;
}
STAND_IN(cudaLaunchKernel)() { return has_launched = true, cudaErrorNotSupported; }
STAND_IN(__cudaLaunchKernel)() { return has_launched = true, cudaErrorNotSupported; }
STAND_IN(cudaGetLastError)() {
  return std::exchange(has_launched, false) ? cudaErrorNotSupported : cudaSuccess;
}
