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
constexpr int kDevices[] = {0, 1};

thread_local int current_device = 0;

struct Block {
  size_t bytes;
  int device;
};

struct Heap {
  std::mutex mutex;
  char* base = static_cast<char*>(
      mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t touched = 0;
  std::map<char*, Block> blocks;

  // Faults unless the range lies in one block of device memory, or wholly outside device memory.
  void require(const void* pointer, size_t bytes, bool on_device) const {
    char* start = static_cast<char*>(const_cast<void*>(pointer));
    if (on_device != (start >= base && start < base + kCapacity))
      emulator::fault("a copy confuses host and device");
    if (!on_device) return;
    auto after = blocks.upper_bound(start);
    if (after == blocks.begin() || start + bytes > (--after)->first + after->second.bytes) {
      emulator::fault("a copy overruns its block");
    }
  }
};

Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

size_t with_red_zone(size_t bytes) { return (bytes / kAlignment + 2) * kAlignment; }

}  // namespace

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

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device != 0 && device != 1) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

// One multiprocessor, so that modest inputs make kernels stride.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {1, kCapacity};
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  *pool = &kDevices[properties->location.id];
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool, cudaStream_t) {
  if (*pool != current_device) emulator::fault("an allocation is for a device that is not current");
  Heap& h = heap();
  char* start = h.base + kAlignment;
  {
    const std::lock_guard lock(h.mutex);
    if (bytes > kCapacity) return cudaErrorMemoryAllocation;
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
    h.blocks[start] = {bytes, *pool};
  }
  *block = start;
  return cudaMemsetAsync(start, 0xa5, bytes, nullptr);
}

cudaError_t cudaFreeAsync(void* block, cudaStream_t) {
  Heap& h = heap();
  const std::lock_guard lock(h.mutex);
  const auto found = h.blocks.find(static_cast<char*>(block));
  if (found == h.blocks.end() || found->second.device != current_device) {
    emulator::fault("a block is freed twice, or on another device");
  }
  ASAN_POISON_MEMORY_REGION(block, found->second.bytes);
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
  emulator::on_device([&] {
    heap().require(from, bytes, kind != cudaMemcpyHostToDevice);
    heap().require(to, bytes, kind != cudaMemcpyDeviceToHost);
    std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
  emulator::on_device([&] {
    heap().require(to, bytes, true);
    std::memset(to, byte, bytes);
  });
  return cudaSuccess;
}
