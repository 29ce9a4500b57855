// What the library exports.
#include "cpu/common/dispatch.h"
#include "ort/cpu_device.h"
#include "ort/custom_ops.h"
#include "ort/domain.h"

namespace segops::ort {
namespace {

constexpr char kRegisteredEntry[] = "segops.registered";
constexpr char kAvoidCudaEntry[] = "segops.avoid_cuda_provider";

CustomOpDomain* make_domain([[maybe_unused]] bool allow_cuda_provider) {
  CustomOpDomain* created = nullptr;
  check(api.CreateCustomOpDomain(kDomain, &created));
  add_custom_ops<CpuDevice>(created, "CPUExecutionProvider");
#ifdef SEGOPS_HAS_CUDA
  add_cuda_ops(created, allow_cuda_provider);
#endif
  return created;
}

// onnxruntime cannot load a model with a domain that was added twice, so the options are marked.
void register_once(SessionOptions* options) {
  if (config_entry(options, kRegisteredEntry)) return;
  check(api.AddCustomOpDomain(options, domain(!is_on(config_entry(options, kAvoidCudaEntry)))));
  check(api.AddSessionConfigEntry(options, kRegisteredEntry, "1"));
}

std::string description() {
  std::string sets;
  for (cpu::InstructionSet set : cpu::usable_instruction_sets()) {
    sets += (sets.empty() ? "\"" : ", \"") + std::string(cpu::name_of(set)) + "\"";
  }
  return std::string("{\"op_table\": \"") + kOpTableHash + "\", \"instruction_sets\": [" + sets +
         "], \"cuda\": \"" SEGOPS_CUDA_BUILD "\"}";
}

}  // namespace

CustomOpDomain* domain(bool allow_cuda_provider) {
  if (allow_cuda_provider) {
    static CustomOpDomain* const whole = make_domain(true);
    return whole;
  }
  static CustomOpDomain* const restricted = make_domain(false);
  return restricted;
}

SEGOPS_EXPORT Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) noexcept {
  if (Status* refused = connect(*base)) return refused;
  return guarded(kDomain, [&] { register_once(options); });
}

// JSON that says how the library was built and what it can run here.
SEGOPS_EXPORT const char* SegopsDescribe() noexcept {
  static const std::string text = description();
  return text.c_str();
}

}  // namespace segops::ort
