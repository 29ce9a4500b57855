#include "ort/cpu_device.h"

#include <sys/mman.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace segops::ort {
namespace {

const MemoryInfo* host_memory() {
  static const MemoryInfo* const info = [] {
    MemoryInfo* created = nullptr;
    check(api.CreateCpuMemoryInfo(AllocatorType::kArena, MemoryType::kDefault, &created));
    return created;
  }();
  return info;
}

std::string wanted_instruction_set(const KernelInfo* info) {
  const char* from_environment = std::getenv("SEGOPS_INSTRUCTION_SET");
  return config_entry(info, "segops.instruction_set").value_or(from_environment ? from_environment : "");
}

#ifdef __linux__
// Whether Linux lists the address in a mapping that has no file behind it.
bool is_anonymous(uintptr_t address) {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (!maps) return false;
  uintptr_t start = 0, end = 0, inode = 0;
  constexpr char kLine[] = "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %" SCNuPTR "%*[^\n]";
  bool found = false;
  while (!found && std::fscanf(maps, kLine, &start, &end, &inode) == 3) {
    found = start <= address && address < end;
  }
  std::fclose(maps);
  return found && inode == 0;
}
#endif

// Rows of a large embedding table are read at random, and with small pages most reads also miss the TLB.
// This is only a hint: it changes no contents, and kernels without it (before Linux 6.1) refuse it.
// A table that is mapped from a file is left alone, since the hint would read all of it.
void ask_for_huge_pages([[maybe_unused]] const KernelInfo* info) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not define.
  int is_constant = 0;
  const Value* value = nullptr;
  const void* data = nullptr;
  size_t bytes = 0;
  if (!succeeded(api.KernelInfoGetConstantInput_tensor(info, 0, &is_constant, &value)) || !is_constant ||
      !succeeded(api.GetTensorSizeInBytes(value, &bytes)) || bytes < 4 * kHugePage) {
    return;
  }
  check(api.GetTensorData(value, &data));
  const uintptr_t start = reinterpret_cast<uintptr_t>(data), first = ceil_div(start, kHugePage) * kHugePage;
  if (!is_anonymous(first)) return;
  madvise(reinterpret_cast<void*>(first), (start + bytes - first) / kHugePage * kHugePage, kCollapse);
#endif
}

}  // namespace

CpuContext::~CpuContext() {
  for (void* block : blocks_) allocator_->Free(allocator_, block);
  if (allocator_) api.ReleaseAllocator(allocator_);
}

void CpuContext::run_tasks(int64_t count, void (*task)(void*, size_t), void* state) {
  // With no batches, threads claim tasks one at a time.
  check(api.KernelContext_ParallelFor(context_, task, static_cast<size_t>(count), 0, state));
}

// The session's arena keeps its pages between runs, where malloc would fault them in again.
void* CpuContext::allocate(size_t bytes) {
  if (!allocator_) check(api.KernelContext_GetAllocator(context_, host_memory(), &allocator_));
  blocks_.reserve(blocks_.size() + 1);
  void* block = allocator_->Alloc(allocator_, bytes);
  if (!block) throw std::bad_alloc();
  return blocks_.emplace_back(block);
}

CpuDevice::CpuDevice(const Signature&, const KernelInfo* info)
    : instruction_set_(cpu::choose_instruction_set(wanted_instruction_set(info))) {
  ask_for_huge_pages(info);
}

}  // namespace segops::ort
