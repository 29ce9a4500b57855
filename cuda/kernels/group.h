// Stable groupings of entries by id. Entries keep their order within a group, which fixes the order of
// every sum. Bad ids give some grouping that stays in bounds.
#pragma once

#include "kernels/segments.h"

namespace segops::cuda {

// How many counters a kernel over groups may use: see teams.h.
inline constexpr int kCounters = 8192;

// Group g holds entry `members[p]` for each position p in run g.
struct Groups {
  Runs runs;
  Indices members{};
  unsigned* zeroed_counters = nullptr;  // If the grouping cleared them on its way, which saves a launch.
};

struct IndexStatistics {
  int64_t count;  // The greatest id, plus 1.
  bool is_sorted;
};

// Waits for them, and for the checks so far.
IndexStatistics measure_ids(Context& context, const IndexRule& ids);

// A group for each id in [0, count). With `source`, the members are the rows that it names, not the entries.
// Dropped entries lie before the first group.
Groups group_dense(Context& context, const IndexRule& ids, int64_t count, const IndexRule* source = nullptr);
Groups group_sorted(Context& context, const IndexRule& ids, int64_t count);

// A group for each id that occurs, ascending. Either it waits for their number, or empty groups follow, up to
// the number of entries. Dropped entries make a group.
Groups group_sparse(Context& context, const IndexRule& ids, bool wait_for_count);

}  // namespace segops::cuda
