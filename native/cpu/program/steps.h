// A program as the processor runs it: steps, each of which is one vector loop over a tile of rows.
//
// A value lies in a register, which is a piece of a task's workspace. Its rows are padded to whole vectors,
// or if they are narrower than one, to a power of two, so that several share a vector. A loop may read up to
// a vector past a row, and write past it into the rows that follow.
#pragma once

#include <vector>

#include "core/plans/message_passing.h"
#include "cpu/common/context.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA::program {

inline constexpr int kFloats = kLanes<float>;
// The most rows of a tile, and how many more a loop may touch.
inline constexpr int kMostRows = 512, kSpareRows = 16;

// 0, 1, 2 and so on.
const int32_t* in_order();

// Row r starts at `base + index[r] * stride`. Gathered rows are thus read in their table, without a copy.
struct Rows {
  const float* base = nullptr;
  const int32_t* index = nullptr;
  int64_t stride = 0;
  int step = kFloats;  // From one vector of a row to the next; 0 if one serves all.

  SEGOPS_INLINE const float* operator[](int r) const { return base + index[r] * stride; }
};

// What one vector of a result takes: lanes of the vector that starts at column `start` of the operand.
struct Window {
  int start;
  int32_t lanes[kFloats];
};

struct Tile {
  int rows;
  const int64_t* offsets;  // For a reduction: `rows` + 1 bounds, counted from the first.
  int ahead = 0;           // If not 0, a reduction asks for its operand's rows so many edges early.
};

// Segments go in blocks, and a block's edges in tiles.
enum class Stage : uint8_t { kBeforeEdges, kWithEdges, kAfterEdges };

struct Step;
using Loop = void (*)(const Step& step, const Rows* operands, float* to, Tile tile);

struct Step {
  Opcode opcode{};
  Level level{};
  Stage stage{};
  int width = 1, stride = 1;
  int arity = 0;
  int operands[3] = {};  // Other steps.
  int result = -1;       // If the step only writes its operand to this output.
  int pass = 0;          // How many reductions, one after the other, come before its result.
  int64_t place = 0;     // Of its register.
  const Instruction* instruction = nullptr;
  Loop loop = nullptr;

  // For a sum or a fold, a second operand is a weight. For a product with a matrix, it is added.
  const int* columns = nullptr;  // That the step picks from its operand, or a sum from its weight.
  const Window* windows = nullptr;
  bool is_splat = false;           // Each window takes a single column.
  const float* numbers = nullptr;  // A shared value, a matrix with rows of whole vectors, or a short table.
  bool is_packed = false;          // The matrix is laid out by `pack_matrix`.
  int given_width = 0;             // That of the first operand.
};

struct Steps {
  Steps(Context& context, const MessagePlan& plan);

  std::vector<Step> all;
  std::vector<int> stages[3];
  int64_t workspace = 0;  // In floats.
  int block_segments, tile_edges;
  int most_edges;                           // A longer segment is taken in pieces.
  int64_t edge_cost = 0, segment_cost = 0;  // As bytes of memory traffic.
};

// Whether a sum within heads is fastest on its own, and not joined with a product.
bool folds_flat(const Step& fold, const Step& operand);

Loop loop_for(const Step& step, const Step& operand);

// Copies a product's matrix as panels: the columns that one pass multiplies by, with their rows end to end.
void pack_matrix(const Tensor& matrix, const Step& step, float* to);

// Copies a table's rows into a register. It reads nothing at or past `end`.
void copy_in(DType type, const void* table, const void* end, const int32_t* index, int rows, const Step& step,
             float* to);
// The same for floats, into rows that are narrower than a vector. It reads `stride` of each.
void copy_narrow(Rows from, int rows, int stride, float* to);
// Writes exactly the rows that `index` names.
void copy_out(Rows from, int rows, int width, DType type, void* table, const int32_t* index);

}  // namespace segops::cpu::SEGOPS_ISA::program
