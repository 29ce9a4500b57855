#include "ort/cpu_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <memory>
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
struct Addresses {
  uintptr_t start, end;
};

// The mappings that have no file behind them, in ascending order.
std::vector<Addresses> anonymous_mappings() {
  std::vector<Addresses> found;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                             std::fclose);
  uintptr_t start = 0, end = 0, inode = 0;
  constexpr char kLine[] = "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %" SCNuPTR "%*[^\n]";
  while (maps && std::fscanf(maps.get(), kLine, &start, &end, &inode) == 3) {
    if (inode == 0) found.push_back({start, end});
  }
  return found;
}
#endif

// Rows of large embedding tables are read at random, and with small pages most reads also miss the TLB.
// This is only a hint: it changes no contents, and kernels without it (before Linux 6.1) refuse it.
// A table that is mapped from a file is left alone, since the hint would read all of it.
void ask_for_huge_pages([[maybe_unused]] const Signature& signature,
                        [[maybe_unused]] const KernelInfo* info) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = 2 << 20;
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older C libraries do not define.
  size_t inputs = 1, total = 0;
  if (signature.input(SIZE_MAX).variadic) check(api.KernelInfo_GetInputCount(info, &inputs));
  std::vector<Addresses> tables;
  for (size_t i = 0; i < inputs; ++i) {
    int is_constant = 0;
    const Value* value = nullptr;
    const void* data = nullptr;
    size_t bytes = 0;
    if (!succeeded(api.KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value)) || !is_constant ||
        !succeeded(api.GetTensorSizeInBytes(value, &bytes)) || bytes < kHugePage) {
      continue;
    }
    check(api.GetTensorData(value, &data));
    tables.push_back({reinterpret_cast<uintptr_t>(data), reinterpret_cast<uintptr_t>(data) + bytes});
    total += bytes;
  }
  if (total < 4 * kHugePage) return;
  const std::vector<Addresses> mappings = anonymous_mappings();
  for (const Addresses& table : tables) {
    const auto is_before = [&](const Addresses& mapping) { return mapping.end <= table.start; };
    const auto mapping = std::partition_point(mappings.begin(), mappings.end(), is_before);
    if (mapping == mappings.end() || mapping->start > table.start) continue;
    // Much of a table of a few MB lies in the pages that it shares with its neighbours.
    const uintptr_t first = greater(table.start / kHugePage, ceil_div(mapping->start, kHugePage));
    const uintptr_t last =
        lesser(ceil_div(table.end, kHugePage), greater(mapping->end, table.end) / kHugePage);
    if (first < last)
      madvise(reinterpret_cast<void*>(first * kHugePage), (last - first) * kHugePage, kCollapse);
  }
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

void CpuContext::multiply(const MatrixProduct& product, bool is_in_task) {
  mat_mul_.value().run(is_in_task ? nullptr : context_, host_memory(), product);
}

CpuDevice::CpuDevice(const Signature& signature, const KernelInfo* info)
    : instruction_set_(cpu::choose_instruction_set(wanted_instruction_set(info))) {
  ask_for_huge_pages(signature, info);
  if (&signature == &SegmentMatMul::kSignature) mat_mul_.emplace(info);
}

}  // namespace segops::ort
