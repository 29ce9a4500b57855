// Checks an index input in one vectorised pass, which also tells how it can be grouped.
#pragma once

#include "core/indices.h"
#include "cpu/common/context.h"

namespace segops::cpu {

// Valid indices, with negative ones already counted from the end, unless they are to be dropped.
struct Ids {
  Indices values;
  int64_t size = 0;
  int64_t least = INT64_MAX;
  int64_t most = INT64_MIN;
  bool is_sorted = true;
};

namespace SEGOPS_ISA {
// Of values that may be anything.
Ids scan_ids(Context& context, Indices values, int64_t size);

Ids read_ids(Context& context, const IndexRule& rule);

// Negative ids become 0, and the others rise by 1. None may be INT64_MAX.
Ids with_dropped_first(Context& context, const Ids& ids);
}  // namespace SEGOPS_ISA

}  // namespace segops::cpu
