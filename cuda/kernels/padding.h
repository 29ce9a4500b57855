// Moves rows between segments that lie end to end and a batch with a slot of equal length for each.
#pragma once

#include "kernels/segments.h"

namespace segops::cuda {

struct PaddedBatch {
  Runs runs;
  int64_t length;  // Of a slot. Longer runs are cut.
  int64_t row_bytes;
};

// One element: at `value` on the device, or if that is null, in `bits`.
struct Padding {
  const void* value;
  uint64_t bits;
  int bytes;
};

// Both carry the checks that are due.
void pad(Context& context, const PaddedBatch& batch, const void* rows, Padding padding, void* padded);
void unpad(Context& context, const PaddedBatch& batch, const void* padded, void* rows);

}  // namespace segops::cuda
