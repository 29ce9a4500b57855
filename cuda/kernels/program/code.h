// A program as a block of threads runs it: steps, each over a tile of rows, with a barrier between them.
//
// A block takes a batch of segments at a time, and their edges in tiles. Values lie in its workspace, which
// is shared memory unless the rows are too wide for that.
#pragma once

#include <vector>

#include "core/plans/message_passing.h"

namespace segops::cuda::program {

inline constexpr int kSharedFloats = 10 << 10;
inline constexpr int kMostBatchSegments = 128, kMostTileEdges = 256;

// What edges need of their segments comes before them, or with them if it follows from a reduction.
enum Stage : int { kOnce, kBeforeEdges, kWithEdges, kAfterEdges, kStages };

// Column c of the result is column `first + c / repeat` of the operand, or if `repeat` is 0, the one that
// entry `first + c` of the code's lists names.
struct Picks {
  int first, repeat;
};

struct Fold {
  int count, step;
};

struct Step {
  union {
    const void* table;
    void* output;
    float number;
    Picks picks;
    Fold fold;
    int first_total;  // Where a reduction's columns start in a row of totals.
  };
  int place;  // In the workspace. A spread has its operand's, and reads it by each edge's segment.
  uint16_t width;
  Opcode opcode;
  Level level;
  uint8_t operands[3];  // Other steps.
  uint8_t source_row;   // Which of the code's rows of sources.
  bool is_output;
  // How many reductions, one after the other, come before its result, and the last pass that needs an edge's.
  uint8_t pass, last_pass;

  // Odd, so that threads which go down a column meet no bank of shared memory twice.
  SEGOPS_SHARED int stride() const { return level == Level::kShared ? 0 : width | 1; }
};

// A row of the input `sources`, and the rows of the shortest table that it indexes.
struct SourceRow {
  int64_t start, limit;
};

// The code is an array of steps, then one of rows of sources, and then the lists of columns.
struct Layout {
  int stage_ends[kStages];
  int source_rows;
  int passes;        // Over a segment that no tile holds.
  int totals_width;  // Of all reductions together.
  int batch_segments, tile_edges;
  int workspace;  // In floats.

  SEGOPS_SHARED int begin(int stage) const { return stage ? stage_ends[stage - 1] : 0; }
  SEGOPS_SHARED bool has_edges() const { return stage_ends[kWithEdges] > begin(kWithEdges); }
};

struct Code {
  // An omitted output is null. Batches shrink if that gives work to more of the `blocks` that a card holds.
  Code(const MessagePlan& plan, const std::vector<void*>& outputs, int blocks);

  Layout layout{};
  std::vector<uint64_t> words;
};

}  // namespace segops::cuda::program
