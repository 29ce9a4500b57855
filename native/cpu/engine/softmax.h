#pragma once

#include "core/reducers.h"
#include "cpu/engine/group.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

// Unlike Max, it may drop a NaN.
struct Peak : Max {
  template <class V>
  static SEGOPS_INLINE V combine(V a, V b) {
    return b > a ? b : a;
  }
};

// Writes the softmax over each group's rows of `data` to the same rows of `output`, and no others.
void softmax(Context& context, const Tensor& data, const Groups& groups, void* output);

}  // namespace segops::cpu::SEGOPS_ISA

// The same for rows of one element, by their ids, which are not negative. Takes memory by the greatest id.
namespace segops::cpu::SEGOPS_UP_TO_AVX2 {
void softmax_elements(Context& context, const Tensor& data, const Ids& ids, void* output);
}
