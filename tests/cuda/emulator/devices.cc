// The simulated devices, their errors, and the emulator's settings.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "emulator.h"

using namespace emulator;

namespace {

int devices[kDevices] = {0, 1};
thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

Counts emulator::counts;
thread_local int* emulator::current_device = nullptr;

int emulator::device_in_use() {
  if (!current_device) cudaSetDevice(0);
  return *current_device;
}

int emulator::visible_devices() { return is_set_to("CUDA_VISIBLE_DEVICES", "") ? 0 : kDevices; }

long long emulator::setting(const char* name, long long otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : otherwise;
}

bool emulator::is_set_to(const char* name, const char* value) {
  const char* text = std::getenv(name);
  return text && std::strcmp(text, value) == 0;
}

void emulator::fault(const char* what) {
  std::fprintf(stderr, "emulated device: %s\n", what);
  std::abort();
}

cudaError_t emulator::failed(cudaError_t error) { return last_error = error; }

std::unique_lock<std::recursive_mutex> emulator::lock() {
  static auto& mutex = *new std::recursive_mutex;
  return std::unique_lock(mutex);
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (setting("SEGOPS_EMULATOR_DRIVER", CUDART_VERSION) < CUDART_VERSION)
    return failed(cudaErrorInsufficientDriver);
  *count = visible_devices();
  return *count ? cudaSuccess : failed(cudaErrorNoDevice);
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return failed(cudaErrorInvalidDevice);
  if (device == setting("SEGOPS_EMULATOR_BUSY_DEVICE", kHost)) fault("a busy device is started");
  current_device = &devices[device];
  return cudaSuccess;
}

// One multiprocessor, so that modest inputs make kernels stride.
cudaError_t cudaDeviceGetAttribute(int* value, int attribute, int) {
  *value = attribute == cudaDevAttrMultiProcessorCount;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorNoKernelImageForDevice:
      return "the library holds no code for this device";
    case cudaErrorNotSupported:
      return "the emulator runs no kernels but ours";
    case cudaErrorStreamCaptureUnsupported:
      return "a stream that is being captured cannot do that";
    case cudaErrorStreamCaptureInvalidated:
      return "the capture was spoiled by an earlier error";
    default:
      return "the emulator refuses the call";
  }
}

extern "C" __attribute__((visibility("default"))) void SegopsEmulatorCounts(Counts* result) {
  const auto held = lock();
  *result = counts;
}
