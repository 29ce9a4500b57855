// Divides segments into tasks of similar cost.
//
// Most segments go whole into batches. One that is longer than `piece_rows` is cut into pieces of that
// many rows, whose results are combined afterwards, in order. Every cut follows from the input alone.
#pragma once

#include <vector>

#include "cpu/common/runs.h"

namespace segops::cpu {

class Schedule {
 public:
  struct Piece {
    int64_t bounds[2];
    int64_t owner;  // Its place in `long_segments`.
  };
  struct LongSegment {
    int64_t segment, first_piece, end_piece;
  };
  struct Slice {
    int64_t number, begin, end;
  };

  // Each task also covers only a slice of the columns, at most `slice_columns` wide.
  Schedule(const Runs& runs, int64_t width, int64_t element_bytes, int64_t slice_columns);

  // A batch's segments run to the next one's first. They include long ones, which it must skip.
  int64_t first_segment(int64_t batch) const;

  // Runs `f(unit, slice)` for each of `units` batches, pieces or segments, and each slice.
  void run(Context& context, int64_t units, Callback<int64_t, const Slice&> f) const;

  int64_t slices() const { return slices_; }
  int64_t piece_count() const { return static_cast<int64_t>(pieces.size()); }

  int64_t piece_rows;
  int64_t batches;
  std::vector<Piece> pieces;
  std::vector<LongSegment> long_segments;

 private:
  Runs runs_;
  int64_t width_, slices_;
  bool is_parallel_;
};

}  // namespace segops::cpu
