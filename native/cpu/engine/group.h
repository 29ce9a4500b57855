// Stable groupings of entries by id. Entries keep their order within a group, which fixes the order of
// every sum.
#pragma once

#include <optional>

#include "cpu/common/runs.h"
#include "cpu/engine/scan.h"

namespace segops::cpu {

// Group g holds `members[p]` for each position p in run g.
struct Groups {
  Runs runs;
  Indices members;
};

namespace SEGOPS_UP_TO_AVX2 {

// A group for each id in [0, count), in O(entries + count). The members are the entries' numbers, or
// their values in `payload` if that is given.
Groups group_dense(Context& context, const Ids& ids, int64_t count, const Ids* payload = nullptr);

// The same for ids that have not been scanned, of which there is at least one. Gives nothing if one is not
// in [0, count).
std::optional<Groups> group_unchecked(Context& context, Indices ids, int64_t size, int64_t count,
                                      const Ids* payload);

// A group for each id that occurs, ascending, in O(entries) whatever the ids are.
Groups group_sparse(Context& context, const Ids& ids);

}  // namespace SEGOPS_UP_TO_AVX2
}  // namespace segops::cpu
