#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>

#include "kernels/device.h"
#include "kernels/driver.h"
#include "kernels/launch.h"

namespace segops::cuda {
namespace {

SEGOPS_KERNEL probe_kernel() {}

Device open_device(int number) {
  const DeviceScope scope(number);
  // Only a launch shows whether the library holds code that this card and its driver can run.
  launch_blocks(nullptr, probe_kernel, 1);
  check(cudaStreamSynchronize(nullptr));

  Device device{number, 0, 0, nullptr};
  check(cudaDeviceGetAttribute(&device.multiprocessors, cudaDevAttrMultiProcessorCount, number));
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total));
  device.memory = static_cast<int64_t>(total);

  // A pool of our own, since others in the process may rely on the default pool's settings.
  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location.type = cudaMemLocationTypeDevice;
  pool.location.id = number;
  check(cudaMemPoolCreate(&device.pool, &pool));
  device.keep_spare_memory();
  return device;
}

}  // namespace

void check(cudaError_t result) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  if (result == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(result));
}

const Device& Device::get(int number) {
  static auto& devices = *new std::map<int, Device>;  // Sessions may outlive static destructors.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto found = devices.find(number);
  return found != devices.end() ? found->second : devices.emplace(number, open_device(number)).first->second;
}

void* Device::allocate(size_t bytes, cudaStream_t stream) const {
  void* block = nullptr;
  check(cudaMallocFromPoolAsync(&block, bytes, pool, stream));
  return block;
}

void Device::keep_spare_memory() const {
  uint64_t kept = 0;
  check(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &kept));
  kept += memory / 4;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
}

DeviceScope::DeviceScope(int number) : previous_(current_context()) {
  check(cudaSetDevice(number));
  check(cudaThreadExchangeStreamCaptureMode(&mode_));
}

DeviceScope::~DeviceScope() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  set_current_context(previous_);
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (stream) check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace segops::cuda
