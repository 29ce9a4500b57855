#include "provider/memory.h"

#include <map>
#include <mutex>
#include <new>

#include "core/error.h"
#include "kernels/device.h"
#include "provider/run.h"

namespace segops::ort {
namespace {

struct GpuAllocator : Allocator {
  int device;
  const MemoryInfo* info;
};

// Null is how an allocator reports failure.
void* allocate(Allocator* self, size_t bytes) noexcept {
  if (bytes == 0) return nullptr;
  try {
    const int device = static_cast<GpuAllocator*>(self)->device;
    const cuda::DeviceScope scope(device);
    return cuda::Device::get(device).allocate(bytes, Run::provider_stream());
  } catch (const std::exception&) {
    return nullptr;
  }
}

void release(Allocator* self, void* block) noexcept {
  if (!block) return;
  try {
    const int device = static_cast<GpuAllocator*>(self)->device;
    const cuda::DeviceScope scope(device);
    cuda::check(cudaFreeAsync(block, Run::provider_stream()));
    if (!Run::current(Route::kOurProvider)) cuda::Device::get(device).keep_spare_memory();
  } catch (const std::exception&) {
    // At exit, the CUDA runtime may be gone already, and its memory with it.
  }
}

GpuAllocator make_allocator(int device) {
  MemoryInfo* info = nullptr;
  // With any other alignment, onnxruntime takes users' device tensors for another device's, and copies them.
  check(provider_api().CreateMemoryInfo_V2(kMemoryName, DeviceType::kGpu, kNvidia, device,
                                           DeviceMemoryType::kDefault, 0, AllocatorType::kDevice, &info));
  const auto get_info = [](const Allocator* self) { return static_cast<const GpuAllocator*>(self)->info; };
  return {{kApiVersion, allocate, release, get_info, allocate, {}}, device, info};
}

void copy_tensor(const Value* from, Value* to) {
  size_t bytes = 0;
  check(api.GetTensorSizeInBytes(from, &bytes));
  if (bytes == 0) return;
  const void* source = nullptr;
  void* target = nullptr;
  check(api.GetTensorData(from, &source));
  check(api.GetTensorMutableData(to, &target));
  if (!target) throw std::bad_alloc();  // onnxruntime does not look at what `allocate` returns.
  if (target == source) return;
  Run* run = Run::current(Route::kOurProvider);
  try {
    if (Run::provider_stream()) {
      fail(
          {"cannot capture a copy in a CUDA graph, expected every input and output to be bound where it is "
           "used"});
    }
    const int from_gpu = gpu_of(from), to_gpu = gpu_of(to);
    enqueue_copy(target, to_gpu, source, from_gpu, bytes);
    // A run keeps its sources until it ends, and waits then. Outside one, the caller may reuse the source, or
    // read the target on another stream, as soon as this returns.
    if (!run || to_gpu < 0) wait_for_default_stream(to_gpu < 0 ? from_gpu : to_gpu);
    if (run && to_gpu < 0) run->checks.settle();  // No node on the CPU sees what bad input has led to.
  } catch (...) {
    if (run) run->has_failed = true;
    throw;
  }
}

bool can_copy(const DataTransferImpl*, const MemoryDevice* from, const MemoryDevice* to) {
  const auto is_known = [](const MemoryDevice* memory) { return is_gpu(memory) || is_host(memory); };
  return is_known(from) && is_known(to) && (is_gpu(from) || is_gpu(to));
}

Status* copy_tensors(DataTransferImpl*, const Value** from, Value** to, SyncStream**, size_t count) {
  return guarded(kProviderName, [&] {
    for (size_t i = 0; i < count; ++i) copy_tensor(from[i], to[i]);
  });
}

Status* run_copy_kernel(KernelImpl*, KernelContext* context) {
  return guarded(kProviderName, [&] {
    const Value* from = nullptr;
    check(api.KernelContext_GetInput(context, 0, &from));
    ElementType type;
    const int64_t* dims = nullptr;
    size_t rank = 0;
    check(api.GetTensorElementTypeAndShapeDataReference(from, &type, &dims, &rank));
    Value* to = nullptr;
    check(api.KernelContext_GetOutput(context, 0, dims, rank, &to));
    copy_tensor(from, to);
  });
}

void add_copy_kernel(KernelRegistry* registry, bool from_host) {
  const ProviderFunctions& provider = provider_api();
  KernelDefBuilder* builder = nullptr;
  check(provider.CreateKernelDefBuilder(&builder));
  const Owned<KernelDefBuilder> builder_owner(builder, provider.ReleaseKernelDefBuilder);
  check(provider.KernelDefBuilder_SetOperatorType(builder, from_host ? "MemcpyFromHost" : "MemcpyToHost"));
  check(provider.KernelDefBuilder_SetDomain(builder, ""));
  check(provider.KernelDefBuilder_SetSinceVersion(builder, 1, 1));
  check(provider.KernelDefBuilder_SetExecutionProvider(builder, kProviderName));
  check(from_host ? provider.KernelDefBuilder_SetInputMemType(builder, 0, MemoryType::kHostInput)
                  : provider.KernelDefBuilder_SetOutputMemType(builder, 0, MemoryType::kHostOutput));
  KernelDef* definition = nullptr;
  check(provider.KernelDefBuilder_Build(builder, &definition));
  const Owned<KernelDef> definition_owner(definition, provider.ReleaseKernelDef);
  const auto create = [](void*, const KernelInfo*, KernelImpl** kernel) {
    return guarded(kProviderName, [&] {
      *kernel = new KernelImpl{kApiVersion, 0, run_copy_kernel, [](KernelImpl* self) { delete self; }, {}};
    });
  };
  check(provider.KernelRegistry_AddKernel(registry, definition, create, nullptr));
}

}  // namespace

void wait_for_default_stream(int device) {
  const cuda::DeviceScope scope(device);
  cuda::Device::get(device).keep_spare_memory();  // It is at a wait that a pool gives memory back.
  cuda::check(cudaStreamSynchronize(nullptr));
}

void enqueue_copy(void* to, int to_gpu, const void* from, int from_gpu, size_t bytes) {
  const cuda::DeviceScope scope(to_gpu < 0 ? from_gpu : to_gpu);
  if (from_gpu >= 0 && to_gpu >= 0 && from_gpu != to_gpu) {
    // Each GPU has its own default stream, and a pool's memory is mapped on its own GPU only.
    wait_for_default_stream(from_gpu);
    cuda::check(cudaMemcpyPeerAsync(to, to_gpu, from, from_gpu, bytes, nullptr));
    return wait_for_default_stream(to_gpu);
  }
  const cudaMemcpyKind kind = from_gpu < 0 ? cudaMemcpyHostToDevice
                              : to_gpu < 0 ? cudaMemcpyDeviceToHost
                                           : cudaMemcpyDeviceToDevice;
  if (to_gpu < 0)
    cuda::Device::get(from_gpu).keep_spare_memory();  // To pageable memory, the copy itself waits.
  cuda::check(cudaMemcpyAsync(to, from, bytes, kind, nullptr));
}

Allocator* gpu_allocator(int device) {
  static auto& allocators = *new std::map<int, GpuAllocator>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const auto found = allocators.find(device);
  return &(found != allocators.end() ? found : allocators.emplace(device, make_allocator(device)).first)
              ->second;
}

const MemoryInfo* gpu_memory_info(int device) {
  return static_cast<GpuAllocator*>(gpu_allocator(device))->info;
}

DataTransferImpl* data_transfer() {
  static DataTransferImpl transfer{kApiVersion, [](DataTransferImpl*) {}, can_copy, copy_tensors};
  return &transfer;
}

const KernelRegistry* copy_kernels() {
  static const KernelRegistry* const shared = [] {
    KernelRegistry* registry = nullptr;
    check(provider_api().CreateKernelRegistry(&registry));
    add_copy_kernel(registry, true);
    add_copy_kernel(registry, false);
    return registry;
  }();
  return shared;
}

}  // namespace segops::ort
