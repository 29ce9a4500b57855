// Checks an index input in one vectorised pass, which also tells how it can be grouped.
#pragma once

#include "core/indices.h"
#include "cpu/common/context.h"

namespace segops::cpu {

// Valid indices, with negative ones already counted from the end.
struct Ids {
  Indices values;
  int64_t size = 0;
  int64_t least = INT64_MAX;
  int64_t most = INT64_MIN;
  bool is_sorted = true;
};

namespace SEGOPS_ISA {
Ids read_ids(Context& context, const IndexRule& rule);
}

}  // namespace segops::cpu
