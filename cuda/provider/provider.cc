// Our execution provider, a plugin that needs only the CPU build of onnxruntime. It claims the domain's
// nodes, and leaves every other to the CPU.
#include <cstring>
#include <stdexcept>
#include <vector>

#include "core/signature.h"
#include "kernels/device.h"
#include "ort/domain.h"
#include "ort/node.h"
#include "provider/graphs.h"
#include "provider/memory.h"

namespace segops::ort {
namespace {

constexpr char kDeviceKey[] = "device_id";
// onnxruntime files a provider's options among the session's entries, under its name in lower case.
constexpr char kGraphEntry[] = "ep.segopscudaexecutionprovider.enable_cuda_graph";

struct Provider : Ep26 {
  int device;
  std::unique_ptr<Graphs> graphs;  // Null unless they are enabled.
};

Provider& self(Ep* provider) { return *static_cast<Provider*>(provider); }
const Provider& self(const Ep* provider) { return *static_cast<const Provider*>(provider); }

// Such a node stays on the CPU, where it refuses them.
bool takes_strings(const GraphNode* node) {
  const ProviderFunctions& provider = provider_api();
  size_t count = 0;
  check(provider.Node_GetNumInputs(node, &count));
  std::vector<const ValueInfo*> inputs(count);
  if (count) check(provider.Node_GetInputs(node, inputs.data(), count));
  for (const ValueInfo* input : inputs) {
    const TypeInfo* type = nullptr;
    if (input) check(provider.GetValueInfoTypeInfo(input, &type));
    if (is_string_tensor(type)) return true;
  }
  return false;
}

Status* claim_nodes(Ep*, const Graph* graph, EpGraphSupportInfo* support) {
  return guarded(kProviderName, [&] {
    size_t count = 0;
    check(provider_api().Graph_GetNumNodes(graph, &count));
    std::vector<const GraphNode*> nodes(count);
    if (count) check(provider_api().Graph_GetNodes(graph, nodes.data(), count));
    for (const GraphNode* node : nodes) {
      const char* domain = nullptr;
      check(provider_api().Node_GetDomain(node, &domain));
      if (std::strcmp(domain, kDomain) == 0 && !takes_strings(node))
        check(provider_api().EpGraphSupportInfo_AddSingleNode(support, node));
    }
  });
}

int graph_number(const RunOptions* options) {
  const char* text = provider_api().GetRunConfigEntry(options, "gpu_graph_id");
  return text && *text ? std::stoi(text) : 0;
}

Status* start_run(Ep* provider, const RunOptions* options) {
  return guarded(kProviderName, [&] {
    auto run = std::make_unique<Run>(Route::kOurProvider);
    if (const auto& graphs = self(provider).graphs) graphs->start(graph_number(options), *run);
    Run::begin(std::move(run));
  });
}

// Outputs that stay on the device are complete when the run returns. Checks are waited for in any case.
Status* end_run(Ep* provider, const RunOptions* options, bool should_wait) {
  return guarded(kProviderName, [&] {
    const std::unique_ptr<Run> run = Run::end();
    const auto& graphs = self(provider).graphs;
    if (run && run->capture) return graphs->finish_capture(graph_number(options), *run);
    if (should_wait) wait_for_default_stream(self(provider).device);
    if (!run) return;
    run->checks.settle();
    if (graphs && !run->has_failed) graphs->note_warm(graph_number(options));
  });
}

Status* wait_for_device(Ep* provider) {
  return guarded(kProviderName, [&] {
    const cuda::DeviceScope scope(self(provider).device);
    cuda::check(cudaDeviceSynchronize());
  });
}

Status* create_provider(EpFactory*, const HardwareDevice* const*, const KeyValuePairs* const* metadata,
                        size_t count, const SessionOptions* options, const Logger*, Ep** result) {
  return guarded(kProviderName, [&] {
    if (count != 1) throw std::runtime_error("runs on one device per session");
    auto provider = std::make_unique<Provider>();
    provider->device = std::stoi(api.GetKeyValue(metadata[0], kDeviceKey));
    cuda::Device::get(provider->device);  // So that a device that cannot be used fails at load.
    if (is_on(config_entry(options, kGraphEntry)))
      provider->graphs = std::make_unique<Graphs>(provider->device);
    provider->ort_version_supported = Ep26::kVersion;
    provider->GetName = [](const Ep*) -> const char* { return kProviderName; };
    provider->GetCapability = claim_nodes;
    provider->OnRunStart = start_run;
    provider->OnRunEnd = end_run;
    provider->Sync = wait_for_device;
    provider->IsGraphCaptureEnabled = [](const Ep* provider) { return self(provider).graphs != nullptr; };
    provider->IsGraphCaptured = [](const Ep* provider, int graph) {
      return self(provider).graphs && self(provider).graphs->has(graph);
    };
    provider->ReplayGraph = [](Ep* provider, int graph) {
      return guarded(kProviderName, [&] { self(provider).graphs->replay(graph); });
    };
    provider->GetKernelRegistry = [](Ep*, const KernelRegistry** registry) {
      return guarded(kProviderName, [&] { *registry = copy_kernels(); });
    };
    *result = provider.release();
  });
}

// onnxruntime's own list of hardware misses GPUs in containers, and knows nothing of CUDA's numbering.
Status* list_devices(EpFactory* factory, const HardwareDevice* const*, size_t, EpDevice** devices,
                     size_t most, size_t* count) {
  return guarded(kProviderName, [&] {
    const ProviderFunctions& provider = provider_api();
    int present = 0;
    *count = 0;
    cuda::check(cudaGetDeviceCount(&present));
    for (int number = 0; number < present && *count < most; ++number) {
      KeyValuePairs* metadata = nullptr;
      provider.CreateKeyValuePairs(&metadata);
      const Owned<KeyValuePairs> owner(metadata, api.ReleaseKeyValuePairs);
      provider.AddKeyValuePair(metadata, kDeviceKey, std::to_string(number).c_str());
      HardwareDevice* hardware = nullptr;  // Kept for as long as the process lives.
      check(
          provider.CreateHardwareDevice(HardwareType::kGpu, kNvidia, number, "NVIDIA", metadata, &hardware));
      check(provider.CreateEpDevice(factory, hardware, metadata, nullptr, &devices[*count]));
      check(provider.EpDevice_AddAllocatorInfo(devices[(*count)++], gpu_memory_info(number)));
    }
  });
}

EpFactory make_factory() {
  EpFactory factory{};
  factory.ort_version_supported = kApiVersion;
  factory.GetName = [](const EpFactory*) -> const char* { return kProviderName; };
  factory.GetVendor = [](const EpFactory*) { return "onnx-segops"; };
  factory.GetVendorId = [](const EpFactory*) { return kNvidia; };
  factory.GetVersion = [](const EpFactory*) { return "1.0.0"; };
  factory.GetSupportedDevices = list_devices;
  factory.CreateEp = create_provider;
  factory.ReleaseEp = [](EpFactory*, Ep* provider) { delete static_cast<Provider*>(provider); };
  factory.CreateAllocator = [](EpFactory*, const MemoryInfo* memory, const KeyValuePairs*,
                               Allocator** allocator) {
    return guarded(kProviderName, [&] {
      int device = 0;
      check(provider_api().MemoryInfoGetId(memory, &device));
      *allocator = gpu_allocator(device);
    });
  };
  factory.ReleaseAllocator = [](EpFactory*, Allocator*) {};
  factory.CreateDataTransfer = [](EpFactory*, DataTransferImpl** transfer) {
    return guarded(kProviderName, [&] { *transfer = data_transfer(); });
  };
  // A second stream on the device would break the library handles of onnxruntime-gpu's own provider.
  factory.IsStreamAware = [](const EpFactory*) { return false; };
  factory.GetNumCustomOpDomains = [](EpFactory*, size_t* count) {
    return guarded(kProviderName, [&] { *count = 1; });
  };
  factory.GetCustomOpDomains = [](EpFactory*, CustomOpDomain** domains, size_t) {
    return guarded(kProviderName, [&] { domains[0] = domain(); });
  };
  return factory;
}

}  // namespace

SEGOPS_EXPORT Status* CreateEpFactories(const char*, const ApiBase* base, const Logger*,
                                        EpFactory** factories, size_t most, size_t* count) noexcept {
  if (Status* refused = connect(*base)) return refused;
  static EpFactory factory = make_factory();
  *count = lesser<size_t>(most, 1);
  if (*count) factories[0] = &factory;
  return nullptr;
}

SEGOPS_EXPORT Status* ReleaseEpFactory(EpFactory*) noexcept { return nullptr; }

}  // namespace segops::ort
