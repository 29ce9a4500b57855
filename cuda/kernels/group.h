// Stable groupings of entries by id. Entries keep their order within a group, which fixes the order of
// every sum.
#pragma once

#include "kernels/survey.h"

namespace segops::cuda {

// Group g holds entry `members[p]` for each position p in run g.
struct Groups {
  Runs runs;
  Indices members;
};

// A group for each id in [0, count). The ids have been checked.
Groups group_dense(Context& context, const Ids& ids, int64_t count, bool is_sorted);

// A group for each id that occurs, ascending, and then empty ones up to the number of entries. How many
// occur goes to `distinct`, on the device. The ids need not have been checked.
Groups group_sparse(Context& context, const Ids& ids, Report::Word* distinct);

}  // namespace segops::cuda
