#pragma once

#include "core/ops/merge_selected_rows.h"
#include "core/reduction.h"

namespace segops {

struct MergePlan {
  ReducePlan reduce;
  IndexRule rows;

  MergePlan(const MergeSelectedRows& op, const Call& call)
      : reduce(call.input(op.kValues), Reduction::kSum),
        rows(op.height < 0 ? IndexRule::any("rows", call.input(op.kRows))
                           : IndexRule::into("rows", call.input(op.kRows), op.height, false)) {
    require_shape("rows", *rows.tensor, {reduce.data.rows()}, "one per row of values");
  }
};

}  // namespace segops
