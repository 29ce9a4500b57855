// What the library exports. exports.map lists the same names.
#include "cpu/common/dispatch.h"
#include "ort/cpu_device.h"
#include "ort/custom_ops.h"

namespace segops::ort {
namespace {

constexpr char kRegisteredEntry[] = "segops.registered";

CustomOpDomain* domain() {
  static CustomOpDomain* const shared = [] {
    CustomOpDomain* created = nullptr;
    check(api.CreateCustomOpDomain(kDomain, &created));
    add_custom_ops<CpuDevice>(created, "CPUExecutionProvider");
    return created;
  }();
  return shared;
}

// onnxruntime cannot load a model with a domain that was added twice, so the options are marked.
void register_once(SessionOptions* options) {
  int is_registered = 0;
  check(api.HasSessionConfigEntry(options, kRegisteredEntry, &is_registered));
  if (is_registered) return;
  check(api.AddCustomOpDomain(options, domain()));
  check(api.AddSessionConfigEntry(options, kRegisteredEntry, "1"));
}

std::string description() {
  std::string sets;
  for (cpu::InstructionSet set : cpu::usable_instruction_sets()) {
    sets += (sets.empty() ? "\"" : ", \"") + std::string(cpu::name_of(set)) + "\"";
  }
  return std::string("{\"op_table\": \"") + kOpTableHash + "\", \"instruction_sets\": [" + sets + "]}";
}

}  // namespace

extern "C" __attribute__((visibility("default"))) Status* RegisterCustomOps(SessionOptions* options,
                                                                            const ApiBase* base) noexcept {
  if (Status* too_old = connect(*base)) return too_old;
  return guarded(kDomain, [&] { register_once(options); });
}

// JSON that says how the library was built and what it can run here.
extern "C" __attribute__((visibility("default"))) const char* SegopsDescribe() noexcept {
  static const std::string text = description();
  return text.c_str();
}

}  // namespace segops::ort
