#include "kernels/context.h"

#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>

#include "kernels/driver.h"

namespace segops::cuda {
namespace {

Device open_device(int number) {
  const DeviceScope scope(number);
  Device device{number, 0, 0, nullptr};
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, number));
  device.multiprocessors = properties.multiProcessorCount;
  device.memory = static_cast<int64_t>(properties.totalGlobalMem);

  // A pool of our own, since others in the process may rely on the default pool's settings. It keeps up
  // to a quarter of the card between runs.
  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location.type = cudaMemLocationTypeDevice;
  pool.location.id = number;
  check(cudaMemPoolCreate(&device.pool, &pool));
  uint64_t kept = properties.totalGlobalMem / 4;
  check(cudaMemPoolSetAttribute(device.pool, cudaMemPoolAttrReleaseThreshold, &kept));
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

DeviceScope::DeviceScope(int number) : previous_(current_context()) { check(cudaSetDevice(number)); }

DeviceScope::~DeviceScope() { set_current_context(previous_); }

Context::~Context() {
  for (void* block : blocks_) cudaFreeAsync(block, stream);
}

void* Context::allocate(int64_t count, int64_t size) {
  if (count > device.memory / size) throw std::bad_alloc();
  if (count == 0) return nullptr;
  blocks_.reserve(blocks_.size() + 1);
  return blocks_.emplace_back(device.allocate(count * size, stream));
}

// An output may be bound onto its input, and CUDA forbids a copy that overlaps.
void Context::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes > 0 && to != from) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

void Context::copy_and_wait(void* to, const void* from, int64_t bytes, cudaMemcpyKind kind) const {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream));
  check(cudaStreamSynchronize(stream));
}

void Context::clear(void* to, int64_t bytes, int byte) const {
  if (bytes > 0) check(cudaMemsetAsync(to, byte, bytes, stream));
}

}  // namespace segops::cuda
