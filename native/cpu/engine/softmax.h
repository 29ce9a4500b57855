#pragma once

#include "cpu/engine/group.h"

namespace segops::cpu::SEGOPS_ISA {

// Writes the softmax over each group's rows of `data` to the same rows of `output`, and no others.
void softmax(Context& context, const Tensor& data, const Groups& groups, void* output);

}  // namespace segops::cpu::SEGOPS_ISA
