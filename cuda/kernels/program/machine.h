// One block's run of a program, and how the blocks of a launch share the segments.
//
// A task is a batch of segments. Those that fit a tile are done in one sweep of the steps. A longer one takes
// passes over its tiles, one for each reduction that needs another, and its totals add up in float64.
//
// A segment that is longer than a window is shared: the positions are cut into windows, and in each pass a
// window is a task. It reduces its piece of the long segment that holds its first position, and the piece
// that arrives last combines them all, in their order. Blocks draw tasks by ticket, pass by pass and the
// batches last. So a block only ever waits for tasks that running blocks hold, however few the card has room
// for.
#pragma once

#include "kernels/program/steps.h"
#include "kernels/segments.h"

namespace segops::cuda::program {

struct Job {
  Layout layout;
  DType type;
  Runs runs;
  const int32_t *order, *sources;
  float* workspaces;  // One for each block, or null for shared memory.
  double* totals;     // A row for each window, and then for each block.
  int64_t window;
  int windows;  // 0 if no segment can be long.

  // These start as 0.
  unsigned long long* tickets;
  unsigned* finished;   // For each pass, its windows that are done.
  unsigned* arrived;    // For each long segment, at its first window: pieces so far, over all passes.
  unsigned* is_vacant;  // For each window, whether a search has found no long segment in it.

  SEGOPS_SHARED int64_t tasks() const {
    return int64_t{windows} * layout.passes + ceil_div<int64_t>(runs.count, layout.batch_segments);
  }
};

// A block's shared memory, besides the workspace.
struct Batch {
  int64_t bounds[kMostBatchSegments + 1];
  int64_t told;  // By the first thread, to the others.
  uint8_t owners[kMostTileEdges];
};

class Machine {
 public:
  SEGOPS_DEVICE Machine(const Job& job, const uint64_t* code, Batch& batch, float* shared, int block)
      : job_(job),
        steps_(reinterpret_cast<const Step*>(code)),
        batch_(batch),
        workspace_(job.workspaces ? job.workspaces + int64_t{block} * job.layout.workspace : shared),
        block_(block) {}

  SEGOPS_DEVICE void run(int blocks) {
    const int64_t window_tasks = int64_t{job_.windows} * job_.layout.passes;
    int first_stage = kOnce;
    SEGOPS_ROLLED for (int64_t task = block_;; task += blocks) {
      if (job_.windows) task = tell([&] { return atomicAdd(job_.tickets, 1ull); });
      if (task >= job_.tasks()) return;
      const bool is_piece = task < window_tasks;
      window_ = is_piece ? static_cast<int>(task) % job_.windows : -1;
      window_pass_ = is_piece ? static_cast<int>(task) / job_.windows : job_.layout.passes;
      first_segment_ = is_piece ? find_long_segment() : (task - window_tasks) * job_.layout.batch_segments;
      const int count = static_cast<int>(
          lesser<int64_t>(is_piece ? 1 : job_.layout.batch_segments, job_.runs.count - first_segment_));
      if (first_segment_ >= 0 && read_bounds(count)) {
        run_stages(first_stage, is_piece ? kAfterEdges : kStages, count);
        first_stage = kBeforeEdges;
        if (is_piece) join_pieces();
      }
      if (is_piece) arrive(job_.finished + window_pass_);
    }
  }

 private:
  // One run of a stage's steps, over rows [begin, end) of the batch and the tile of their edges.
  struct Sweep {
    int begin, end;
    int64_t first_edge;
    int edges;
    int pass;  // Or -1 if the tile holds the whole segments.
    bool is_first_tile;
    int known,
        totals;  // The rows of totals that hold the earlier passes' reductions, and that take this one's.
  };

  template <class F>
  SEGOPS_DEVICE int64_t tell(F f) const {
    __syncthreads();
    if (threadIdx.x == 0) batch_.told = static_cast<int64_t>(f());
    __syncthreads();
    return batch_.told;
  }

  // Counts this block in, after all that it has written. Gives how many came before it.
  SEGOPS_DEVICE int64_t arrive(unsigned* counter) const {
    return tell([&] {
      __threadfence();
      const unsigned before = atomicAdd(counter, 1u);
      __threadfence();
      return before;
    });
  }

  SEGOPS_DEVICE void await(int pass) const {
    if (threadIdx.x == 0) {
      const volatile unsigned& finished = job_.finished[pass];
      while (finished < static_cast<unsigned>(job_.windows)) __nanosleep(200);
      __threadfence();
    }
    __syncthreads();
  }

  // The one that holds the window's first position, or -1.
  SEGOPS_DEVICE int64_t find_long_segment() const {
    return tell([&]() -> int64_t {
      volatile unsigned& is_vacant = job_.is_vacant[window_];
      if (is_vacant) return -1;
      const Runs& runs = job_.runs;
      const int64_t position = window_ * job_.window, found = count_below(runs, runs.count, position + 1) - 1;
      if (found >= 0 && runs[found + 1] > position && runs[found + 1] - runs[found] > job_.window)
        return found;
      is_vacant = 1;
      return -1;
    });
  }

  // False if they fall, which the checks report.
  SEGOPS_DEVICE bool read_bounds(int count) const {
    const int r = threadIdx.x;
    __syncthreads();
    if (r <= count) batch_.bounds[r] = job_.runs[first_segment_ + r];
    __syncthreads();
    return !__syncthreads_or(r < count && batch_.bounds[r] > batch_.bounds[r + 1]);
  }

  SEGOPS_DEVICE int first_window(int r) const {
    return static_cast<int>(ceil_div(batch_.bounds[r], job_.window));
  }
  SEGOPS_DEVICE double* totals_of(int row) const {
    return job_.totals + int64_t{row} * job_.layout.totals_width;
  }

  // The steps are called from one place, which keeps the kernel small.
  SEGOPS_DEVICE void run_stages(int first_stage, int end_stage, int count) const {
    const int64_t* bounds = batch_.bounds;
    const int tile = job_.layout.tile_edges;
    SEGOPS_ROLLED for (int stage = first_stage; stage < end_stage; ++stage) {
      if (job_.layout.begin(stage) == job_.layout.stage_ends[stage]) continue;
      SEGOPS_ROLLED for (Sweep sweep{}; sweep.end < count;) {
        const int r = sweep.begin = sweep.end;
        const int rows = stage == kWithEdges
                             ? static_cast<int>(count_below(bounds + r + 1, count - r, bounds[r] + tile + 1))
                             : count;
        sweep.end = r + greater(rows, 1);
        sweep.pass = rows ? -1 : 0;
        sweep.known = sweep.totals = job_.windows + block_;
        int last_pass = rows ? -1 : job_.layout.passes;
        int64_t begin = bounds[r], end = stage == kWithEdges ? bounds[sweep.end] : begin;
        if (end - begin > job_.window) {
          sweep.pass = last_pass = window_pass_;
          sweep.known = first_window(r), sweep.totals = window_;
          if (window_ > sweep.known) begin = window_ * job_.window;
          end = lesser(end, (window_ + 1) * job_.window);
          if (sweep.pass > 0) await(sweep.pass - 1);
        }
        SEGOPS_ROLLED for (; sweep.pass <= last_pass; ++sweep.pass) {
          // The pass after the last only fetches the totals.
          const int64_t stop = sweep.pass == job_.layout.passes ? begin : end;
          sweep.first_edge = begin;
          do {
            sweep.edges = static_cast<int>(lesser<int64_t>(tile, stop - sweep.first_edge));
            sweep.is_first_tile = sweep.first_edge == begin;
            run_steps(stage, sweep);
          } while ((sweep.first_edge += tile) < stop);
        }
      }
    }
  }

  SEGOPS_DEVICE void join_pieces() const {
    const int first = first_window(0), pieces = first_window(1) - first;
    if (arrive(job_.arrived + first) + 1 != (window_pass_ + 1) * pieces) return;
    SEGOPS_ROLLED for (int k = job_.layout.begin(kWithEdges); k < job_.layout.stage_ends[kWithEdges]; ++k) {
      const Step& step = steps_[k];
      if (!is_reduction(step.opcode) || step.pass != window_pass_ + 1) continue;
      const Combiner how = combiner_of(step.opcode);
      SEGOPS_ROLLED for (int c = step.first_total + threadIdx.x; c < step.first_total + step.width;
                         c += kBlock) {
        double total = totals_of(first)[c];
        for (int piece = 1; piece < pieces; ++piece) total = combine(how, total, totals_of(first + piece)[c]);
        totals_of(first)[c] = total;
      }
    }
  }

  static SEGOPS_DEVICE bool is_due(const Step& step, const Sweep& sweep) {
    if (step.level == Level::kEdge && (sweep.edges == 0 || step.opcode == Opcode::kSpread)) return false;
    if (sweep.pass < 0) return true;
    if (step.level == Level::kEdge) return step.pass <= sweep.pass && sweep.pass <= step.last_pass;
    return step.pass <= sweep.pass ? sweep.is_first_tile
                                   : is_reduction(step.opcode) && step.pass == sweep.pass + 1;
  }

  SEGOPS_DEVICE void run_steps(int stage, const Sweep& sweep) const {
    if (static_cast<int>(threadIdx.x) < sweep.edges) {
      const int64_t later = count_below(batch_.bounds + sweep.begin + 1, sweep.end - sweep.begin - 1,
                                        sweep.first_edge + threadIdx.x + 1);
      batch_.owners[threadIdx.x] = static_cast<uint8_t>(sweep.begin + later);
    }
    __syncthreads();
    SEGOPS_ROLLED for (int k = job_.layout.begin(stage); k < job_.layout.stage_ends[stage]; ++k) {
      if (!is_due(steps_[k], sweep)) continue;
      run_step(steps_[k], sweep);
      __syncthreads();
    }
  }

  SEGOPS_DEVICE Operand operand(const Step& step, int i) const {
    const Step& given = steps_[step.operands[i]];
    const uint8_t* owners = given.opcode == Opcode::kSpread ? batch_.owners : nullptr;
    return {{workspace_ + given.place, owners, given.stride()}, given.width};
  }

  SEGOPS_DEVICE const SourceRow* source_rows() const {
    return reinterpret_cast<const SourceRow*>(steps_ + job_.layout.stage_ends[kAfterEdges]);
  }

  SEGOPS_DEVICE TableRows table_rows(const Step& step, const Sweep& sweep) const {
    if (step.level != Level::kEdge)
      return {nullptr, step.level == Level::kShared ? 0 : first_segment_, INT64_MAX};
    if (step.opcode != Opcode::kSource) return {job_.order + sweep.first_edge, 0, job_.runs.rows};
    const SourceRow row = source_rows()[step.source_row];
    return {job_.sources + row.start + sweep.first_edge, 0, row.limit};
  }

  SEGOPS_DEVICE void run_step(const Step& step, const Sweep& sweep) const {
    const Opcode opcode = step.opcode;
    const bool is_per_segment = step.level == Level::kSegment;
    const Grid grid(is_per_segment ? sweep.begin : 0,
                    is_per_segment               ? sweep.end
                    : step.level == Level::kEdge ? sweep.edges
                                                 : 1,
                    step.width);
    const Rows to{workspace_ + step.place, nullptr, step.stride()};
    const Operand a = operand(step, 0);
    if (is_elementwise(opcode)) {
      elementwise(opcode, grid, a, operand(step, 1), operand(step, 2), to);
    } else if (is_load(opcode) || step.is_output || opcode == Opcode::kMatmul) {
      with_element(job_.type, [&](auto element) {
        using T = decltype(element);
        if (step.is_output)
          return store_rows(grid, a.rows, static_cast<T*>(step.output), table_rows(step, sweep));
        const T* table = static_cast<const T*>(step.table);
        is_load(opcode) ? load_rows(grid, table, table_rows(step, sweep), to)
                        : multiply_rows(grid, a.rows, a.width, table, to);
      });
    } else if (is_reduction(opcode)) {
      reduce(step, sweep, grid, a.rows, to);
    } else if (is_fold(opcode)) {
      const Fold fold = step.fold;
      const Combiner how = combiner_of(opcode);
      grid.each([&](int r, int c) {
        const float* from =
            a.rows[r] + (fold.step == 1 ? c * fold.count : c + c / fold.step * fold.step * (fold.count - 1));
        to[r][c] = combine_all(how, 0, fold.count, [&](int i) { return from[i * fold.step]; });
      });
    } else if (opcode == Opcode::kColumns) {
      const Picks picks = step.picks;
      const auto* lists = reinterpret_cast<const uint16_t*>(source_rows() + job_.layout.source_rows);
      grid.each([&](int r, int c) {
        to[r][c] = a.rows[r][picks.repeat ? picks.first + c / picks.repeat : lists[picks.first + c]];
      });
    } else if (opcode == Opcode::kConcat) {
      const Rows b = operand(step, 1).rows;
      grid.each([&](int r, int c) { to[r][c] = c < a.width ? a.rows[r][c] : b[r][c - a.width]; });
    } else {
      grid.each([&](int r, int) {
        *to[r] = is_per_segment ? static_cast<float>(batch_.bounds[r + 1] - batch_.bounds[r]) : step.number;
      });
    }
  }

  SEGOPS_DEVICE void reduce(const Step& step, const Sweep& sweep, Grid grid, Rows from, Rows to) const {
    if (step.pass <= sweep.pass) {
      const double* known = totals_of(sweep.known) + step.first_total;
      return grid.each([&](int r, int c) { to[r][c] = static_cast<float>(known[c]); });
    }
    const Combiner how = combiner_of(step.opcode);
    grid.each([&](int r, int c) {
      const bool is_whole = sweep.pass < 0;
      const int begin = is_whole ? static_cast<int>(batch_.bounds[r] - sweep.first_edge) : 0;
      const int end = is_whole ? static_cast<int>(batch_.bounds[r + 1] - sweep.first_edge) : sweep.edges;
      const float found = combine_all(how, begin, end, [&](int edge) { return from[edge][c]; });
      if (is_whole) {
        to[r][c] = found;
      } else {
        double& total = totals_of(sweep.totals)[step.first_total + c];
        total = sweep.is_first_tile ? found : combine<double>(how, total, found);
      }
    });
  }

  const Job& job_;
  const Step* steps_;
  Batch& batch_;
  float* workspace_;
  int block_;
  // Of the task. A batch has no window, and comes after all passes.
  int window_ = -1, window_pass_ = 0;
  int64_t first_segment_ = 0;
};

}  // namespace segops::cuda::program
