// One task's run of the steps, in a workspace of its own.
#pragma once

#include <memory>

#include "core/reducers.h"
#include "cpu/common/runs.h"
#include "cpu/program/steps.h"

namespace segops::cpu::SEGOPS_ISA::program {

// What the tasks share.
struct Job {
  const MessagePlan& plan;
  const Steps& steps;
  Runs runs;  // Without offsets if the program has no edges.
  std::vector<void*> outputs{};

  // The segments that are too long for a tile, ascending. Each has a row of `reduced`, in which step k's
  // result starts at `reduced_at[k]`.
  std::vector<int64_t> long_segments{};
  std::vector<int64_t> reduced_at{};
  int64_t reduced_width = 0;
  float* reduced = nullptr;
};

class Machine {
 public:
  explicit Machine(const Job& job);

  // The whole program. The long segments' reductions are known.
  void run_segments(int64_t begin, int64_t end);

  // One pass over edges [begin, end) of a long segment: the steps that are `needed`, of which the reductions
  // of earlier passes are known. Those of this pass go to `partial`, which is laid out as a row of `reduced`.
  void run_piece(size_t long_number, int64_t begin, int64_t end, int pass, const std::vector<char>& needed,
                 double* partial);

 private:
  // Rows that are gathered from a table.
  struct Stream {
    uintptr_t table;
    int64_t row_bytes, reach;  // A row is read up to its padded length.
    const int32_t* index;
  };
  // Segments of the block, and the edges that are at hand of theirs.
  struct Span {
    int first, count;
    const int64_t* offsets;

    int edges() const { return static_cast<int>(offsets[count] - offsets[0]); }
  };

  void begin_tile(Span span, int64_t last_edge);
  void prefetch_to(int64_t edge);
  void run(int k, Span span);
  void load(int k, int64_t first_row, const int32_t* index, int rows);
  void take_reduced(int k, size_t long_number, int row);
  float* register_of(int k) const { return workspace_ + steps_[k].place; }

  const Job& job_;
  const Step* steps_;
  DType type_;
  std::unique_ptr<float[]> memory_;
  float* workspace_;
  std::vector<Rows> values_;
  std::vector<char> prefetches_;  // By step: whether it asks for its own rows, which are then in no stream.
  std::vector<Stream> streams_;
  bool spreads_ = false;
  int64_t block_ = 0;                       // Its first segment.
  int64_t prefetched_ = 0;                  // The first edge that has not been asked for.
  int32_t owners_[kMostRows + kSpareRows];  // Each edge's segment in the block.
};

// Takes part of a reduction into the whole, or starts that.
template <class A>
void combine(const Step& step, const A* part, double* whole, bool is_first) {
  for (int k = 0; k < step.width; ++k) {
    const double a = is_first ? part[k] : whole[k], b = part[k];
    whole[k] = step.opcode == Opcode::kMax   ? Max::combine(a, b)
               : step.opcode == Opcode::kMin ? Min::combine(a, b)
               : is_first                    ? b
                                             : a + b;
  }
}

// Reduces the long segments, in pieces that all threads share, and writes their edges' outputs.
void run_long_segments(Context& context, Job& job);

}  // namespace segops::cpu::SEGOPS_ISA::program
