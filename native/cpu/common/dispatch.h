// The kernels are compiled once per instruction set, each time into a namespace of that name.
#pragma once

#include <string>
#include <vector>

#include "core/op_table.h"
#include "cpu/common/context.h"
#include "cpu/common/narrow_calls.h"

// Oldest first.
#if defined(__x86_64__) && !defined(SEGOPS_BASELINE_ONLY)
#define SEGOPS_HAS_AVX
#define SEGOPS_FOR_EACH_ISA(X) X(baseline) X(avx2) X(avx512)
#else
#define SEGOPS_FOR_EACH_ISA(X) X(baseline)
#endif

namespace segops::cpu {

#define SEGOPS_DECLARE_OP(Op) void run(const Op& op, Context& context);
#define SEGOPS_DECLARE_ISA(isa)         \
  namespace isa {                       \
  SEGOPS_FOR_EACH_OP(SEGOPS_DECLARE_OP) \
  }
SEGOPS_FOR_EACH_ISA(SEGOPS_DECLARE_ISA)
#undef SEGOPS_DECLARE_ISA
#undef SEGOPS_DECLARE_OP

#define SEGOPS_LIST(isa) isa,
enum class InstructionSet { SEGOPS_FOR_EACH_ISA(SEGOPS_LIST) };
#undef SEGOPS_LIST

const char* name_of(InstructionSet set);

// Those that this processor runs, the best last.
std::vector<InstructionSet> usable_instruction_sets();

// The one named, or the best if the name is empty.
InstructionSet choose_instruction_set(const std::string& name);

template <class Op>
void run(InstructionSet set, const Op& op, Context& context) {
#ifdef SEGOPS_HAS_AVX
  if (set == InstructionSet::avx512 && prefers_avx2(op, context.call)) set = InstructionSet::avx2;
#endif
#define SEGOPS_CASE(isa) \
  if (set == InstructionSet::isa) return isa::run(op, context);
  SEGOPS_FOR_EACH_ISA(SEGOPS_CASE)
#undef SEGOPS_CASE
}

}  // namespace segops::cpu
