// The simulated devices and their memory.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace {

constexpr size_t kCapacity = size_t{8} << 30;
constexpr size_t kAlignment = 256;
constexpr int kHost = -1;
int devices[] = {0, 1};

long long setting(const char* name, long long otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : otherwise;
}

int device_in_use() {
  if (!emulator::current_device) cudaSetDevice(0);
  return *emulator::current_device;
}

struct Block {
  size_t bytes;
  int device;
};

struct Heap {
  std::mutex mutex;
  char* base = static_cast<char*>(
      mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t touched = 0, in_use = 0;
  std::map<char*, Block> blocks;

  // Faults unless the range lies in one block of the device, or for kHost, outside device memory.
  void require(const void* pointer, size_t bytes, int device) const {
    const bool on_device = device != kHost;
    char* start = static_cast<char*>(const_cast<void*>(pointer));
    if (on_device != (start >= base && start < base + kCapacity))
      emulator::fault("a copy confuses host and device");
    if (!on_device) return;
    auto after = blocks.upper_bound(start);
    if (after == blocks.begin() || start + bytes > (--after)->first + after->second.bytes) {
      emulator::fault("a copy overruns its block");
    }
    if (after->second.device != device) emulator::fault("a copy confuses two devices");
  }
};

Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

size_t with_red_zone(size_t bytes) { return (bytes / kAlignment + 2) * kAlignment; }

cudaError_t copy(void* to, int to_device, const void* from, int from_device, size_t bytes) {
  const auto target = reinterpret_cast<uintptr_t>(to), source = reinterpret_cast<uintptr_t>(from);
  if (target < source + bytes && source < target + bytes) emulator::fault("a copy overlaps itself");
  emulator::on_device([&] {
    heap().require(from, bytes, from_device);
    heap().require(to, bytes, to_device);
    std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

}  // namespace

thread_local int* emulator::current_device = nullptr;

void emulator::fault(const char* what) {
  std::fprintf(stderr, "emulated device: %s\n", what);
  std::abort();
}

void emulator::on_device(const std::function<void()>& work) {
  const std::lock_guard lock(heap().mutex);
  mprotect(heap().base, heap().touched, PROT_READ | PROT_WRITE);
  work();
  mprotect(heap().base, heap().touched, PROT_NONE);
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible && !*visible ? 0 : 2;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device != 0 && device != 1) return cudaErrorInvalidDevice;
  if (device == setting("SEGOPS_EMULATOR_BUSY_DEVICE", kHost)) emulator::fault("a busy device is started");
  emulator::current_device = &devices[device];
  return cudaSuccess;
}

// One multiprocessor, so that modest inputs make kernels stride.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {1, kCapacity};
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  device_in_use();
  *pool = &devices[properties->location.id];
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool, cudaStream_t) {
  if (*pool != device_in_use()) emulator::fault("an allocation is for a device that is not current");
  Heap& h = heap();
  char* start = h.base + kAlignment;
  {
    const std::lock_guard lock(h.mutex);
    const size_t most = setting("SEGOPS_EMULATOR_FREE_BYTES", kCapacity);
    if (bytes > most || h.in_use + bytes > most) return cudaErrorMemoryAllocation;
    for (const auto& [at, other] : h.blocks) {
      if (start + with_red_zone(bytes) <= at) break;
      start = at + with_red_zone(other.bytes);
    }
    const size_t end = start - h.base + with_red_zone(bytes);
    if (end > kCapacity) return cudaErrorMemoryAllocation;
    if (end > h.touched) {
      ASAN_POISON_MEMORY_REGION(h.base + h.touched, end - h.touched);
      h.touched = end;
    }
    ASAN_UNPOISON_MEMORY_REGION(start, bytes);
    h.in_use += bytes;
    h.blocks[start] = {bytes, *pool};
  }
  *block = start;
  return cudaMemsetAsync(start, 0xa5, bytes, nullptr);
}

cudaError_t cudaFreeAsync(void* block, cudaStream_t) {
  Heap& h = heap();
  const std::lock_guard lock(h.mutex);
  const auto found = h.blocks.find(static_cast<char*>(block));
  if (found == h.blocks.end() || found->second.device != device_in_use()) {
    emulator::fault("a block is freed twice, or on another device");
  }
  ASAN_POISON_MEMORY_REGION(block, found->second.bytes);
  h.in_use -= found->second.bytes;
  h.blocks.erase(found);
  // Changing the protection takes time by the pages in use, so a large peak is given back.
  constexpr size_t kKept = 1 << 20;
  if (h.blocks.empty() && h.touched > kKept) {
    madvise(h.base + kKept, h.touched - kKept, MADV_DONTNEED);
    h.touched = kKept;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  return copy(to, kind == cudaMemcpyDeviceToHost ? kHost : device_in_use(), from,
              kind == cudaMemcpyHostToDevice ? kHost : device_in_use(), bytes);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t) {
  return copy(to, to_device, from, from_device, bytes);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  emulator::on_device([&] {
    heap().require(to, bytes, device_in_use());
    std::memset(to, byte, bytes);
  });
  return cudaSuccess;
}
