#include "cpu/common/dispatch.h"

#include "core/error.h"

namespace segops::cpu {

const char* name_of(InstructionSet set) {
#ifdef __aarch64__
  if (set == InstructionSet::baseline) return "neon";
#endif
#define SEGOPS_NAME(isa) #isa,
  constexpr const char* kNames[] = {SEGOPS_FOR_EACH_ISA(SEGOPS_NAME)};
#undef SEGOPS_NAME
  return kNames[static_cast<int>(set)];
}

std::vector<InstructionSet> usable_instruction_sets() {
  std::vector<InstructionSet> sets{InstructionSet::baseline};
#ifdef SEGOPS_HAS_AVX
  // Every processor with AVX2 and FMA also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return sets;
  sets.push_back(InstructionSet::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(InstructionSet::avx512);
  }
#endif
  return sets;
}

InstructionSet choose_instruction_set(const std::string& name) {
  const std::vector<InstructionSet> usable = usable_instruction_sets();
  if (name.empty()) return usable.back();
  std::vector<std::string> names;
  for (InstructionSet set : usable) {
    if (names.emplace_back(name_of(set)) == name) return set;
  }
  fail({"instruction set '", name, "' cannot run on this processor, expected ", one_of(names)});
}

}  // namespace segops::cpu
