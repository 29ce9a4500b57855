// The simulated devices' memory, and pinned memory on the host.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

#include "emulator.h"

using namespace emulator;

struct EmulatedPool {
  int device;
  uint64_t threshold = 0, used = 0, reserved = 0;
};

namespace {

constexpr size_t kCapacity = size_t{8} << 30;
constexpr size_t kAlignment = 256;
constexpr int kGarbage = 0xa5;

struct Block {
  size_t bytes;
  int device;
  EmulatedPool* pool;
  bool is_freed = false;  // Its stream has yet to reach that point.
};

struct Heap {
  char* base = static_cast<char*>(
      mmap(nullptr, kCapacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t touched = 0, in_use = 0;
  std::map<char*, Block> blocks;
  std::map<const char*, size_t> pinned;
  std::vector<EmulatedPool*> pools;

  bool holds(const void* pointer) const { return pointer >= base && pointer < base + kCapacity; }

  bool is_pinned(const void* pointer) const {
    auto after = pinned.upper_bound(static_cast<const char*>(pointer));
    return after != pinned.begin() && (--after, pointer < after->first + after->second);
  }

  // The device of a range, which must lie in one block, or outside device memory.
  int device_of(const void* pointer, size_t bytes) const {
    if (!holds(pointer)) return kHost;
    char* start = static_cast<char*>(const_cast<void*>(pointer));
    auto after = blocks.upper_bound(start);
    if (after == blocks.begin() || (--after, start + bytes > after->first + after->second.bytes)) {
      fault("a copy overruns its block, or its block has been freed");
    }
    return after->second.device;
  }
};

Heap& heap() {
  static Heap& instance = *new Heap;
  return instance;
}

size_t with_red_zone(size_t bytes) { return (bytes / kAlignment + 2) * kAlignment; }

char* find_room(size_t bytes) {
  Heap& h = heap();
  char* start = h.base + kAlignment;
  for (const auto& [at, other] : h.blocks) {
    if (start + with_red_zone(bytes) <= at) break;
    start = at + with_red_zone(other.bytes);
  }
  return start + with_red_zone(bytes) <= h.base + kCapacity ? start : nullptr;
}

cudaError_t allocate(void** block, size_t bytes, EmulatedPool* pool) {
  const auto held = lock();
  Heap& h = heap();
  const size_t most = setting("SEGOPS_EMULATOR_FREE_BYTES", kCapacity);
  if (bytes > most || h.in_use + bytes > most) return failed(cudaErrorMemoryAllocation);
  if (!find_room(bytes)) drain_all();
  char* start = find_room(bytes);
  if (!start) return failed(cudaErrorMemoryAllocation);
  if (const size_t end = start - h.base + with_red_zone(bytes); end > h.touched) {
    ASAN_POISON_MEMORY_REGION(h.base + h.touched, end - h.touched);
    h.touched = end;
  }
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  h.in_use += bytes;
  h.blocks[start] = {bytes, device_in_use(), pool};
  if (pool && (pool->used += bytes) > pool->reserved) {
    pool->reserved = pool->used;
    ++counts.pool_growths;
  }
  open_device_memory(true);
  std::memset(*block = start, kGarbage, bytes);
  open_device_memory(false);
  return cudaSuccess;
}

// Gives the block's bytes back to the accounts at once. Its addresses are free when the result is destroyed.
std::shared_ptr<void> retire(void* pointer) {
  Heap& h = heap();
  const auto found = h.blocks.find(static_cast<char*>(pointer));
  if (found == h.blocks.end() || found->second.is_freed) fault("a block is freed twice");
  Block& block = found->second;
  if (block.pool && block.device != device_in_use()) fault("a block is freed on another device");
  block.is_freed = true;
  h.in_use -= block.bytes;
  if (block.pool) block.pool->used -= block.bytes;
  return std::shared_ptr<void>(pointer, [&h, found](void* start) {
    ASAN_POISON_MEMORY_REGION(start, found->second.bytes);
    h.blocks.erase(found);
    // Changing the protection takes time by the pages in use, so a large peak is given back.
    const size_t kept = std::max<size_t>(
        1 << 20, h.blocks.empty()
                     ? 0
                     : h.blocks.rbegin()->first - h.base + with_red_zone(h.blocks.rbegin()->second.bytes));
    const size_t pages = (kept + 4095) / 4096 * 4096;
    if (h.touched > 2 * pages) {
      madvise(h.base + pages, h.touched - pages, MADV_DONTNEED);
      mprotect(h.base + pages, h.touched - pages, PROT_NONE);
      h.touched = pages;
    }
  });
}

// As in CUDA, pageable memory is read before the call returns, and a copy to it is waited for.
cudaError_t copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  const auto target = reinterpret_cast<uintptr_t>(to), source = reinterpret_cast<uintptr_t>(from);
  if (target < source + bytes && source < target + bytes) fault("a copy overlaps itself");
  const auto is_pageable = [](const void* pointer) {
    return !heap().holds(pointer) && !heap().is_pinned(pointer);
  };
  std::shared_ptr<std::vector<char>> staged;
  if (const char* first = static_cast<const char*>(from); is_pageable(from)) {
    staged = std::make_shared<std::vector<char>>(first, first + bytes);
  }
  counts.launches += heap().holds(to) && heap().holds(from);
  const cudaError_t result = enqueue(stream, [=] {
    heap().device_of(to, bytes);
    heap().device_of(from, bytes);
    std::memcpy(to, staged ? staged->data() : from, bytes);
  });
  return result == cudaSuccess && is_pageable(to) ? wait_for(stream) : result;
}

}  // namespace

void emulator::open_device_memory(bool is_open) {
  mprotect(heap().base, heap().touched, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

void emulator::trim_pools() {
  for (EmulatedPool* pool : heap().pools)
    pool->reserved = std::max(pool->used, std::min(pool->reserved, pool->threshold));
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto held = lock();
  *total = setting("SEGOPS_EMULATOR_TOTAL_BYTES", kCapacity);
  *free = *total - std::min(*total, heap().in_use);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, size_t bytes) { return allocate(block, bytes, nullptr); }

cudaError_t cudaFree(void* block) {
  const auto held = lock();
  drain_all();
  if (block) retire(block);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned) {
  const auto held = lock();
  if (posix_memalign(block, 4096, bytes)) return failed(cudaErrorMemoryAllocation);
  heap().pinned[static_cast<char*>(*block)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) {
  const auto held = lock();
  drain_all();
  heap().pinned.erase(static_cast<char*>(block));
  std::free(block);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const auto held = lock();
  device_in_use();
  *pool = heap().pools.emplace_back(new EmulatedPool{properties->location.id});
  return cudaSuccess;
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, int attribute, void* value) {
  const auto held = lock();
  *static_cast<uint64_t*>(value) = pool->used;
  return attribute == cudaMemPoolAttrUsedMemCurrent ? cudaSuccess : failed(cudaErrorInvalidValue);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void* value) {
  const auto held = lock();
  pool->threshold = *static_cast<uint64_t*>(value);
  return attribute == cudaMemPoolAttrReleaseThreshold ? cudaSuccess : failed(cudaErrorInvalidValue);
}

cudaError_t cudaMallocFromPoolAsync(void** block, size_t bytes, cudaMemPool_t pool, cudaStream_t) {
  if (pool->device != device_in_use()) fault("an allocation is for a device that is not current");
  return allocate(block, bytes, pool);
}

// The block lasts as long as this work does: until it is done, or its graph is destroyed.
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream) {
  const auto held = lock();
  const std::shared_ptr<void> retired = retire(block);
  const size_t bytes = heap().blocks.at(static_cast<char*>(block)).bytes;
  return enqueue(stream, [retired, bytes] { std::memset(retired.get(), kGarbage, bytes); }, true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto held = lock();
  if (bytes == 0) return cudaSuccess;
  const int to_device = heap().device_of(to, bytes), from_device = heap().device_of(from, bytes);
  if (kind != cudaMemcpyDefault && kind != (to_device != kHost) + 2 * (from_device != kHost)) {
    fault("a copy confuses host and device");
  }
  // Only a pool's memory is out of the other devices' reach.
  for (const void* pointer : {static_cast<const void*>(to), from}) {
    if (!heap().holds(pointer)) continue;
    const Block& block =
        std::prev(heap().blocks.upper_bound(static_cast<char*>(const_cast<void*>(pointer))))->second;
    if (block.pool && block.device != device_in_use()) fault("a copy confuses two devices");
  }
  return copy(to, from, bytes, stream);
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  const auto held = lock();
  if (heap().device_of(to, bytes) != to_device || heap().device_of(from, bytes) != from_device) {
    fault("a copy confuses two devices");
  }
  return copy(to, from, bytes, stream);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  const auto held = lock();
  if (heap().device_of(to, bytes) != device_in_use()) fault("a memset is not for the current device");
  ++counts.launches;
  return enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

extern "C" __attribute__((visibility("default"))) int SegopsEmulatorBytesInUse() {
  const auto held = lock();
  return static_cast<int>(heap().in_use);
}
